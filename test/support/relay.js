import { once } from "node:events";
import { connect, createServer } from "node:net";

/**
 * A TCP relay on loopback in front of PostgreSQL. It counts round trips, can be taken away and brought back, and can
 * cut a connection between a statement and its answer.
 */
export async function relayTo(target) {
  const url = new URL(target);
  const [port, sockets] = [Number(url.port), new Set()];
  const relay = { trips: 0, isAway: false, cutAfter: undefined };
  const server = createServer({ noDelay: true }, (near) => {
    if (relay.isAway) return near.destroy();
    const far = connect({ port, host: "127.0.0.1", noDelay: true });
    const cut = () => [near, far].map((socket) => socket.destroy());
    let [isAsking, isDoomed] = [false, false];
    for (const socket of [near, far])
      sockets.add(socket.on("error", cut).on("close", () => sockets.delete(socket) && cut()));
    near.on("data", (bytes) => {
      relay.trips += Number(!isAsking);
      isAsking = true;
      if (relay.cutAfter && bytes.includes(relay.cutAfter)) [isDoomed, relay.cutAfter] = [true, undefined];
      far.write(bytes);
    });
    far.on("data", (bytes) => {
      isAsking = false;
      if (isDoomed) cut();
      else near.write(bytes);
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  url.port = server.address().port;
  const goAway = () => {
    relay.isAway = true;
    for (const socket of sockets) socket.destroy();
  };
  return Object.assign(relay, { url: url.href, goAway, close: () => [goAway(), server.close()] });
}
