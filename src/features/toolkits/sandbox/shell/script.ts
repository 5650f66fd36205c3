/** Where the sandbox shows what belongs to the shell itself. */
export const INSIDE = {
  home: "/sandbox/home",
  bin: "/sandbox/bin",
  session: "/sandbox/session",
  script: "/sandbox/shell.sh",
  command: "/sandbox/command",
};

/**
 * Runs one command between restoring and saving the thread's working directory and exported variables. Only changes
 * are saved, so that a later `PATH` or `env` option takes effect. The file holds data, and is never run as code.
 */
export const SCRIPT = `
exec 2>&1
declare -A __initial
for __name in $(compgen -e); do __initial[$__name]=\${!__name}; done

if [[ -f ${INSIDE.session}/state ]]; then
  {
    IFS= read -rd '' __folder
    cd -- "$__folder" 2>/dev/null || __lost=1
    while IFS= read -rd '' __entry; do
      if [[ $__entry == *=* ]]; then export -- "$__entry"; else unset -v -- "$__entry"; fi
    done
  } <${INSIDE.session}/state
fi
__start=$PWD

__save() {
  local status=$? name IFS=$'\\n'
  set +eux
  trap - EXIT
  {
    printf '%s\\0' "$PWD"
    for name in "\${!__initial[@]}"; do [[ -v $name ]] || printf '%s\\0' "$name"; done
    for name in $(compgen -e); do
      [[ $name == PWD || $name == SHLVL || $name == _ ]] && continue
      [[ -v __initial[$name] && \${__initial[$name]} == "\${!name}" ]] || printf '%s=%s\\0' "$name" "\${!name}"
    done
  } >|${INSIDE.session}/next && command -p mv -f ${INSIDE.session}/next ${INSIDE.session}/state
  [[ $PWD == "$__start" ]] || echo "(The working directory is now $PWD.)"
  exit $status
}
trap '{ __save; } 2>/dev/null' EXIT

# A command that was meant for another folder could do harm in this one.
if [[ -v __lost ]]; then
  echo "The command did not run, because $__folder no longer exists. The working directory is now $PWD."
  exit 1
fi
source ${INSIDE.command}
{ __save; } 2>/dev/null
`;
