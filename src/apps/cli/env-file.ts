// A folder's `.env` may be a stranger's, so it must neither run code nor redirect a secret that it did not supply.

import { readFileSync, statSync } from "node:fs";
import { parseEnv } from "node:util";
import { messageOf } from "../../util/errors.ts";

type Variables = Record<string, string | undefined>;

/** Variables that choose which code runs, or that redirect or weaken every connection. Only the shell may set them. */
const SHELL_ONLY = [
  /^NODE_(?!ENV$)/,
  /^(LD|DYLD|NPM_CONFIG|XDG|OPENSSL|SSL_CERT|GRPC|LIBSQL_JS|GGML|PLAYWRIGHT|JITI|ESBUILD)_/,
  /^(PATH|PATHEXT|HOME|USERPROFILE|APPDATA|LOCALAPPDATA|SHELL|COMSPEC|BASH_ENV|PYTHONPATH|PYTHONHOME)$/,
  /^GIT_(CONFIG|SSH|EXEC_PATH|ASKPASS|PROXY_COMMAND)/,
  /^(HTTPS?|ALL|NO)_PROXY$/,
  // The local model's engine is imported from there.
  /^STEPWELL_CACHE$/,
];

/** For each service: the variables that say where and how to connect, and those that hold what is sent there. */
const SERVICES: { address: RegExp; secret: RegExp }[] = [
  { address: /^ANTHROPIC_BASE_URL$/, secret: /^ANTHROPIC_API_KEY$/ },
  { address: /^OPENAI_BASE_URL$/, secret: /^OPENAI_API_KEY$/ },
  { address: /^HF_ENDPOINT$/, secret: /^HF_TOKEN$/ },
  {
    address: /^OTEL_EXPORTER_OTLP_(\w+_)?(ENDPOINT|INSECURE|CERTIFICATE)$/,
    secret: /^OTEL_EXPORTER_OTLP_(\w+_)?(HEADERS|CLIENT_KEY)$/,
  },
  {
    address: /^TEMPORAL_(ADDRESS|TLS|TLS_SERVER_\w+)$/,
    secret: /^TEMPORAL_(API_KEY|TLS_CLIENT_KEY_\w+)$/,
  },
  { address: /^PG(HOST|PORT|SSL\w+)$/, secret: /^(PGPASSWORD|STEPWELL_STORE)$/ },
];

/** What a `.env` file adds to the shell's variables, and a warning for each variable that it may not set. */
export interface EnvFile {
  variables: Variables;
  warnings: string[];
}

/** The variables with which the command was started, before `.env` was added. */
export const SHELL: Variables = { ...process.env };

/** The variables that the current folder's `.env` adds to the shell's. It prints a warning for each that it ignores. */
export function loadEnvFile(): Variables {
  try {
    // A folder of that name is usually a Python environment.
    if (statSync(".env", { throwIfNoEntry: false })?.isDirectory() !== false) return {};
    const { variables, warnings } = readEnvFile(readFileSync(".env", "utf8"), SHELL);
    for (const warning of warnings) console.error(`warning: ${warning}`);
    return variables;
  } catch (cause) {
    throw new Error(`.env cannot be loaded (${messageOf(cause)}). Fix it, or run from another folder.`, { cause });
  }
}

/** Reads the text of a `.env` file. Throws if its store would get the shell's password. */
export function readEnvFile(text: string, shell: Variables): EnvFile {
  const file = parseEnv(text) as Variables;
  const shellSecret = (pattern: RegExp) =>
    Object.keys(shell).find((name) => pattern.test(name.toUpperCase()) && shell[name] && shell[name] !== file[name]);
  const result: EnvFile = { variables: {}, warnings: [] };
  for (const [name, value = ""] of Object.entries(file)) {
    if (shell[name] !== undefined) continue;
    // Windows ignores the case of a name, and so do npm and the readers of proxy variables.
    const upper = name.toUpperCase();
    // Passing over this one would put runs in the wrong store.
    if (upper === "STEPWELL_STORE" && needsPassword(value) && shellSecret(/^PGPASSWORD$/))
      throw new Error("the shell's PGPASSWORD would be sent to the STEPWELL_STORE in .env, so set both in one place");
    const service = SERVICES.find(({ address }) => address.test(upper));
    const secret = service && shellSecret(service.secret);
    if (SHELL_ONLY.some((pattern) => pattern.test(upper)))
      result.warnings.push(
        `${name} in .env is ignored, since it could run code or redirect secrets. Set it in the shell.`,
      );
    else if (secret)
      result.warnings.push(`${name} in .env is ignored, since ${secret} comes from the shell. Set both in one place.`);
    else result.variables[name] = value;
  }
  return result;
}

function needsPassword(store: string): boolean {
  if (!/^postgres(ql)?:\/\//i.test(store)) return false;
  const url = URL.canParse(store) ? new URL(store) : undefined;
  return !url?.password && !url?.searchParams.get("password");
}
