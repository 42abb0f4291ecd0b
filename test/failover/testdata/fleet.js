// Usage: node fleet.js MODULE
// Runs MQTT.js clients. The first line of its input describes them, and each later one is a
// message to publish. Each line of its output is something that one of them has seen.
const mqtt = require(process.argv[2]);
const net = require("net");
const readline = require("readline");

const report = (event, fields) => console.log(JSON.stringify({ event, ...fields }));

function start({ id, version, qos, filters }, fleet) {
  const [host, port] = fleet.address.split(":");
  let attempts = 0;
  let latest;
  function dial(client) {
    const will = `${id} ${++attempts}`;
    latest = will;
    client.options.will = { topic: fleet.willTopic, qos: 2, payload: will };
    const socket = net.connect(Number(port), host);
    socket.once("connect", () => {
      report("dialled", { will, port: socket.localPort });
      socket.once("close", () => report("ended", { will }));
    });
    return socket;
  }
  const client = new mqtt.MqttClient(dial, {
    clientId: id,
    protocolVersion: version,
    clean: false,
    keepalive: fleet.keepAlive,
    properties: { sessionExpiryInterval: fleet.sessionExpiry },
    reconnectPeriod: fleet.reconnectAfter,
    reconnectOnConnackError: true, // so that the run goes on, and counts them all
    resubscribe: false, // so that a session which is lost shows
  });
  client.on("packetreceive", (packet) => {
    const code = packet.reasonCode ?? packet.returnCode;
    if (packet.cmd === "connack" && code === 0) {
      report("accepted", { will: latest });
    } else if (packet.cmd === "connack" || (["puback", "pubrec"].includes(packet.cmd) && code >= 0x80)) {
      report("refused", { id, text: `${packet.cmd} with code ${code}` });
    }
  });
  client.on("error", () => {}); // it is a refusal, or the end of a connection
  client.on("message", (topic, payload, packet) => report("received", { id, topic, qos: packet.qos, text: String(payload) }));
  client.once("connect", () =>
    client.subscribe(filters, { qos }, (err) => report(err ? "failed" : "subscribed", { id, text: err?.message })),
  );
  return client;
}

let clients;
readline
  .createInterface({ input: process.stdin })
  .on("line", (line) => {
    const order = JSON.parse(line);
    if (!clients) {
      clients = new Map(order.devices.map((device) => [device.id, start(device, order)]));
      return;
    }
    const { from, topic, qos, number } = order;
    clients.get(from).publish(topic, String(number), { qos }, (err) => err || report("acknowledged", { number }));
  })
  .on("close", () => process.exit());
