package session

// OldQoS2Window is the most QoS 2 exchanges to leave open with a peer of MQTT 3, which cannot
// state a limit. While Mosquitto has so many that await their PUBREL, it acknowledges and
// discards each further message, whether of QoS 1 or 2. It does so as a bridge too, and with
// try_private off nothing tells one from another client. QoS 1 takes none of that room.
const OldQoS2Window = 20
