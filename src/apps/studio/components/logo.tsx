export function Logo() {
  return (
    <svg viewBox="0 0 24 24" width="22" height="22" aria-hidden="true">
      <path d="M2 5h4v5h3v5h6v-5h3V5h4v15H2z" fill="currentColor" />
    </svg>
  );
}
