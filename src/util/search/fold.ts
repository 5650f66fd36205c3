/**
 * Text without differences of case, accents and width: "Straße", "STRASSE" and "Ｓtrássë" give the same. The full-text
 * index of runs holds such text, so a change needs a migration.
 */
export function foldText(text: string): string {
  if (/^[\0-\x7f]*$/.test(text)) return text.toLowerCase();
  // Only upper case has one form for "ß" and "ss". Lower case has two for sigma.
  const cased = text.normalize("NFKD").toLowerCase().toUpperCase().toLowerCase();
  return cased
    .replace(/[\u0300-\u036f]/g, "")
    .replaceAll("ς", "σ")
    .normalize("NFC");
}
