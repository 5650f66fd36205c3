import { readFileSync } from "node:fs";
import { codeOf, invalidOption, messageOf } from "../../util/errors.ts";
import { checkOptions } from "../../util/options.ts";
import type { TemporalOptions } from "./options.ts";

/** Options in the form that both of the SDK's connections take. */
export interface Settings {
  address: string;
  namespace: string;
  apiKey: string | undefined;
  tls:
    | false
    | { serverRootCACertificate?: Buffer; serverNameOverride?: string; clientCertPair?: { crt: Buffer; key: Buffer } };
}

const ADDRESS = /^([\w.-]+|\[[\da-f:]+\])(?::(\d{1,5}))?$/i;

/** Checks the options, and fills them in from the environment. */
export function settingsOf(options: TemporalOptions, env = process.env): Settings {
  checkOptions(options, ["address", "namespace", "apiKey", "tls"], "temporal()");
  const { address = env.TEMPORAL_ADDRESS || "localhost:7233", namespace = env.TEMPORAL_NAMESPACE || "default" } =
    options;
  const [, host, port = "7233"] = ADDRESS.exec(address) ?? [];
  // The values are left out, since either may be a secret.
  if (!host || Number(port) > 65_535)
    throw invalidOption("Temporal's address must be a host and a port, as in localhost:7233.");
  const apiKey = (options.apiKey ?? env.TEMPORAL_API_KEY)?.trim() || undefined;
  if (apiKey && /[^!-~]/.test(apiKey))
    throw invalidOption("Temporal's API key contains a space or another invalid character. Copy the key again.");
  const tls = options.tls ?? tlsOf(env) ?? apiKey !== undefined;
  const { ca, cert, key, serverName } = typeof tls === "object" ? tls : {};
  if (typeof tls !== "boolean") checkOptions(tls, ["ca", "cert", "key", "serverName"], "Temporal's tls");
  if (!cert !== !key) throw invalidOption("Temporal's client certificate and its key must be given together.");
  return {
    address: `${host}:${port}`,
    namespace,
    apiKey,
    tls: tls && {
      serverRootCACertificate: ca ? Buffer.from(ca) : undefined,
      serverNameOverride: serverName,
      clientCertPair: cert && key ? { crt: Buffer.from(cert), key: Buffer.from(key) } : undefined,
    },
  };
}

function tlsOf(env: NodeJS.ProcessEnv): TemporalOptions["tls"] {
  const pem = (name: string) => {
    const path = env[`TEMPORAL_TLS_${name}_PATH`];
    try {
      return path ? readFileSync(path) : env[`TEMPORAL_TLS_${name}_DATA`] || undefined;
    } catch (error) {
      throw invalidOption(`TEMPORAL_TLS_${name}_PATH cannot be read (${codeOf(error) ?? messageOf(error)}).`);
    }
  };
  if (/^(false|0)$/i.test(env.TEMPORAL_TLS ?? "")) return false;
  const serverName = env.TEMPORAL_TLS_SERVER_NAME || undefined;
  const given = { ca: pem("SERVER_CA_CERT"), cert: pem("CLIENT_CERT"), key: pem("CLIENT_KEY"), serverName };
  return env.TEMPORAL_TLS || Object.values(given).some(Boolean) ? given : undefined;
}
