/** Long enough that a table or a ruler passes; short enough that a loop costs seconds, not the whole window. */
const SPAN = 320;
const LONGEST_PHRASE = SPAN / 4;

/** Whether the last `written` of `tokens` end in one phrase said over and over, which greedy decoding never leaves. */
export function isLooping(tokens: readonly number[], written: number): boolean {
  if (written < SPAN) return false;
  const tail = tokens.slice(-SPAN);
  for (let period = 1; period <= LONGEST_PHRASE; period++) {
    if (tail.every((token, index) => index < period || token === tail[index - period])) return true;
  }
  return false;
}
