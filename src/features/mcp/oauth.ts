import { hash as digest, randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { homedir } from "node:os";
import { join } from "node:path";
import {
  auth,
  createFetchWithInit,
  extractWWWAuthenticateParams,
  type FetchLike,
  type OAuthClientProvider,
  type OAuthDiscoveryState,
} from "@modelcontextprotocol/client";
import { saveFile } from "../../util/files/save.ts";
import { hash } from "../../util/hash.ts";
import { isObject, parseJson } from "../../util/json.ts";
import type { OAuthOptions } from "./config.ts";

type Client = Awaited<ReturnType<OAuthClientProvider["clientInformation"]>>;
type Tokens = Awaited<ReturnType<OAuthClientProvider["tokens"]>>;
type Saved = { client?: Client; tokens?: Tokens };

/** How long a person has to sign in, in milliseconds. */
const SIGN_IN_TIMEOUT = 300_000;
/** How long each request of a token refresh may take, in milliseconds. */
const REFRESH_TIMEOUT = 30_000;
/** A request may be rejected once for a token that another has replaced, and once more because that one has expired. */
const MAX_RENEWALS = 2;
/** Waits up to two minutes. The lock of a killed process is taken over after ten seconds. */
const LOCK = { realpath: false, retries: { retries: 2400, factor: 1, minTimeout: 50 }, onCompromised() {} };

/** Signs in to one server with the authorization code flow, and keeps its tokens in a file that only the user can read. */
export class OAuthSignIn implements OAuthClientProvider {
  readonly redirectUrl: string;
  readonly clientMetadataUrl: string | undefined;
  /** Where a person has to go before any request can succeed. */
  authorizationUrl: URL | undefined;
  readonly #options: OAuthOptions;
  readonly #file: string;
  readonly #url: string;
  readonly #headers: Record<string, string>;
  /** By their challenges. Each rejected request prepares a sign-in, and only one of those is shown to the person. */
  readonly #verifiers = new Map<string, string>();
  /** By the access token that was rejected. */
  readonly #renewals = new Map<string, Promise<string | undefined>>();
  #verifier = "";
  #discovery: OAuthDiscoveryState | undefined;

  constructor(url: string, options: OAuthOptions, headers: Record<string, string>) {
    const id = hash(`${url} ${options.clientId ?? ""}`, 16);
    const folder = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "stepwell", "oauth");
    this.#url = url;
    this.#headers = headers;
    this.#options = options;
    this.#file = options.file ?? join(folder, `${id}.json`);
    // A registration names the port, so it has to be the same each time.
    this.redirectUrl = `http://127.0.0.1:${options.port ?? 20_000 + (Number.parseInt(id.slice(0, 6), 16) % 10_000)}/callback`;
    this.clientMetadataUrl = options.clientMetadataUrl;
  }

  get clientMetadata() {
    const { clientSecret, scope } = this.#options;
    return {
      client_name: "Stepwell",
      redirect_uris: [this.redirectUrl],
      grant_types: ["authorization_code", "refresh_token"],
      response_types: ["code"],
      token_endpoint_auth_method: clientSecret ? undefined : "none",
      scope,
    };
  }

  state = () => randomUUID();
  saveClientInformation = (client: Client) => this.#write({ client });
  codeVerifier = () => this.#verifier;
  discoveryState = () => this.#discovery;

  /** Without the refresh token, which the library would spend once for each rejected request. */
  tokens(): Tokens {
    const { tokens } = this.#read();
    return tokens && { ...tokens, refresh_token: undefined };
  }

  saveTokens(tokens: Tokens): void {
    const saved = this.#read().tokens;
    // The library also saves the tokens that it has read, to add their issuer.
    this.#write({
      tokens:
        saved?.access_token === tokens?.access_token && tokens
          ? { ...tokens, refresh_token: tokens.refresh_token ?? saved?.refresh_token }
          : tokens,
    });
    this.authorizationUrl = undefined;
  }

  clientInformation(): Client {
    const { clientId: client_id, clientSecret: client_secret } = this.#options;
    return client_id === undefined ? this.#read().client : { ...this.#read().client, client_id, client_secret };
  }

  saveCodeVerifier(verifier: string): void {
    this.#verifiers.set(digest("sha256", verifier, "base64url"), verifier);
  }

  saveDiscoveryState(state: OAuthDiscoveryState): void {
    this.#discovery = state;
  }

  redirectToAuthorization(url: URL): void {
    this.authorizationUrl = url;
  }

  invalidateCredentials(what: string): void {
    if (what === "all" || what === "client") this.#write({ client: undefined });
    if (what === "all" || what === "tokens") this.#write({ tokens: undefined });
    if (what === "all" || what === "discovery") this.#discovery = undefined;
  }

  /** Sends a person to sign in, and resolves to the redirect's query parameters. */
  async authorize(url: URL, signal: AbortSignal): Promise<URLSearchParams> {
    const { onAuthorize = printUrl } = this.#options;
    this.#verifier = this.#verifiers.get(url.searchParams.get("code_challenge") ?? "") ?? "";
    this.#verifiers.clear();
    const server = createServer((request, response) => {
      const searchParams = new URLSearchParams(request.url?.split("?")[1]);
      const hasOurState = searchParams.get("state") === url.searchParams.get("state");
      response.writeHead(hasOurState ? 200 : 400, { "content-type": "text/plain", connection: "close" });
      response.end(hasOurState ? "You can close this page." : "This sign-in was not started by this process.");
      if (hasOurState) server.emit("back", searchParams);
    });
    const timer = setTimeout(() => server.emit("error", new Error("The sign-in timed out.")), SIGN_IN_TIMEOUT);
    try {
      await once(server.listen(Number(new URL(this.redirectUrl).port), "127.0.0.1"), "listening");
      const [[params]] = await Promise.all([once(server, "back", { signal }), (async () => onAuthorize(url))()]);
      return params;
    } finally {
      this.authorizationUrl = undefined;
      clearTimeout(timer);
      server.close();
    }
  }

  /** A `fetch` that sends a request again with a new access token, if the server rejects the one that it had. */
  refreshing(send: FetchLike): FetchLike {
    return async (url, init) => {
      const headers = new Headers(init?.headers);
      for (let renewals = 0; ; renewals++) {
        const response = await send(url, { ...init, headers });
        const rejected = response.status === 401 && /^Bearer (.+)/.exec(headers.get("authorization") ?? "")?.[1];
        if (!rejected || renewals === MAX_RENEWALS) return response;
        const renewal =
          this.#renewals.get(rejected) ??
          this.#renew(rejected, response).finally(() => this.#renewals.delete(rejected));
        this.#renewals.set(rejected, renewal);
        const token = await renewal;
        if (token === undefined) return response;
        await response.body?.cancel();
        headers.set("authorization", `Bearer ${token}`);
      }
    };
  }

  /** The access token that replaces a rejected one. A refresh token works once, so all processes on the file take turns. */
  async #renew(rejected: string, response: Response): Promise<string | undefined> {
    if (!this.#read().tokens) return undefined;
    // Importing it installs signal handlers, so that waits until a lock is needed.
    const { lock } = (await import("proper-lockfile")).default;
    const release = await lock(this.#file, LOCK);
    try {
      const { tokens } = this.#read();
      if (tokens?.access_token !== rejected) return tokens?.access_token;
      if (!tokens.refresh_token) return undefined;
      const outcome = await auth(this.#refresher(), {
        ...extractWWWAuthenticateParams(response),
        serverUrl: this.#url,
        // The call's own signal is left out: a refresh that is cut off loses the new refresh token.
        fetchFn: createFetchWithInit(
          (url, init) => fetch(url, { ...init, signal: AbortSignal.timeout(REFRESH_TIMEOUT) }),
          { headers: this.#headers },
        ),
      });
      return outcome === "AUTHORIZED" ? this.#read().tokens?.access_token : undefined;
    } finally {
      await release().catch(() => {});
    }
  }

  /** This provider with its refresh token. If the refresh fails, the transport prepares the sign-in. */
  #refresher(): OAuthClientProvider {
    return {
      redirectUrl: this.redirectUrl,
      clientMetadata: this.clientMetadata,
      clientMetadataUrl: this.clientMetadataUrl,
      tokens: () => this.#read().tokens,
      saveTokens: (tokens) => this.saveTokens(tokens),
      clientInformation: () => this.clientInformation(),
      saveClientInformation: this.saveClientInformation,
      discoveryState: this.discoveryState,
      saveDiscoveryState: (state) => this.saveDiscoveryState(state),
      invalidateCredentials: (what) => this.invalidateCredentials(what),
      codeVerifier: this.codeVerifier,
      saveCodeVerifier() {},
      redirectToAuthorization() {},
    };
  }

  #read(): Saved {
    const saved = statSync(this.#file, { throwIfNoEntry: false }) && parseJson(readFileSync(this.#file, "utf8"));
    return isObject(saved) ? (saved as Saved) : {};
  }

  #write(changes: Saved): void {
    saveFile(this.#file, JSON.stringify({ ...this.#read(), ...changes }), { isPrivate: true });
  }
}

function printUrl(url: URL): void {
  if (!process.stderr.isTTY)
    throw new Error("It needs a sign-in. Connect once from a terminal, or give oauth.onAuthorize.");
  process.stderr.write(`Sign in at: ${url.href}\n`);
}
