/** How to reach Temporal. Missing options are read from the environment variables that Temporal's own tools use. */
export interface TemporalOptions {
  /** Host and port. Default `TEMPORAL_ADDRESS`, or `"localhost:7233"`. */
  address?: string;
  /** Default `TEMPORAL_NAMESPACE`, or `"default"`. */
  namespace?: string;
  /** Default `TEMPORAL_API_KEY`. It turns TLS on. */
  apiKey?: string;
  /**
   * `true` trusts the system's certificate authorities. Certificates and the key are PEM. Default `TEMPORAL_TLS` and
   * `TEMPORAL_TLS_*`.
   */
  tls?:
    | boolean
    | { ca?: string | Uint8Array; cert?: string | Uint8Array; key?: string | Uint8Array; serverName?: string };
}
