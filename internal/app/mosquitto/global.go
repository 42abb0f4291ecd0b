package mosquitto

import (
	"math"
	"path/filepath"
	"slices"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
)

// The bounds of Holdfast's settings.
const (
	minPacketSize = 128
	maxPacketSize = 256 << 20
	maxInflight   = 16384
)

func (im *importer) carryStorage() {
	switch l := im.global.get("persistence"); {
	case !l.given():
		im.remarks = append(im.remarks, "Sessions and messages are kept on disk, in data_dir. Mosquitto kept them only in memory.")
	case l.isTrue():
		im.remarks = append(im.remarks, "Mosquitto's database is not read: sessions and retained messages start empty.")
	default:
		im.settings.Persistence.Enabled = false
	}
	if l := im.global.get("persistence_location"); l.given() {
		im.settings.DataDir = filepath.Join(l.value, "holdfast")
		if im.settings.DataDir[0] == '~' { // Join has cleaned ./~ into a home directory
			im.settings.DataDir = "./" + im.settings.DataDir
		}
	}
	im.settings.Sessions.MaxExpiry = im.global.get("persistent_client_expiration").seconds()
}

func (im *importer) carryQueues() {
	queues := &im.settings.Queues
	messages := im.global.get("max_queued_messages")
	queues.MaxMessages = max(0, messages.int())
	queues.MaxBytes = config.Size(max(0, im.global.get("max_queued_bytes").int()))
	queues.KeepQoS0 = im.global.get("queue_qos0_messages").isTrue()
	if queues.MaxMessages > 0 || queues.MaxBytes > 0 {
		queues.WhenFull = config.DropNewest
		im.remarks = append(im.remarks, "A full queue drops acknowledged messages, as in Mosquitto. Remove queues.when_full to slow publishers instead.")
	} else if !messages.given() {
		im.remarks = append(im.remarks, "Mosquitto drops what passes 1,000 messages in a queue. Here a queue grows while there is room, and then slows its publishers (queues.max_messages, queues.when_full).")
	}
}

func (im *importer) carryLimits() {
	limits := &im.settings.Limits
	if l := im.global.get("max_inflight_messages"); l.int() > 0 && l.int() < math.MaxUint16 {
		limits.MaxInflight, limits.ReceiveMaximum = min(l.int(), maxInflight), l.int()
		if l.int() > maxInflight {
			im.note(l, "limits.max_inflight is at most %d", maxInflight)
		}
	} else if l.given() {
		im.note(l, "there is always a limit; limits.max_inflight stays at %d", limits.MaxInflight)
	}
	if l := im.global.get("max_keepalive"); l.int() > 0 {
		limits.MaxKeepAlive = l.seconds()
		im.note(l, "it is imposed on MQTT 5 clients; those of MQTT 3 keep their own, where Mosquitto refuses them")
	}

	var sizes []config.Size
	if l := im.global.get("max_packet_size"); l.given() {
		sizes = append(sizes, im.packetSize(l))
	}
	if l := im.global.get("message_size_limit"); l.int() > 0 {
		sizes = append(sizes, im.packetSize(l))
		im.note(l, "it became limits.max_packet_size, which counts the topic and properties too, and disconnects a client that passes it")
	}
	if len(sizes) > 0 {
		limits.MaxPacketSize = slices.Min(sizes)
	} else {
		im.remarks = append(im.remarks, "A packet may have "+limits.MaxPacketSize.String()+", where Mosquitto takes 256Mi (limits.max_packet_size).")
	}
}

func (im *importer) packetSize(l line) config.Size {
	if l.int() < minPacketSize {
		im.note(l, "the lowest limit on a packet is %d bytes", minPacketSize)
	}
	return config.Size(min(max(l.int(), minPacketSize), maxPacketSize))
}

// carryLog takes the level that covers all the types of line that are asked for.
func (im *importer) carryLog() {
	levels := []string{"error", "warn", "info", "debug"}
	types := im.global.all("log_type")
	if len(types) == 0 {
		return
	}
	level := 0
	for _, l := range types {
		switch l.value {
		case "none":
			level = 0
			im.note(l, "errors are always logged")
		case "error":
		case "warning":
			level = max(level, 1)
		case "debug", "all":
			level = 3
		default:
			level = max(level, 2)
		}
	}
	im.settings.Log.Level = levels[level]
}
