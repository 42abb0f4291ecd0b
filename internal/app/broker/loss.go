package broker

import (
	"fmt"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/storage/store/redisstore"
)

// crashLoss says what docs/durability.md does of some settings. redis is that of their
// server, or nil if it has not been asked.
func crashLoss(cfg config.Config, redis *inspect.Redis) inspect.Loss {
	p := cfg.Persistence
	switch clustered := cfg.Cluster.Address != ""; {
	case clustered && !p.Enabled:
		return inspect.Loss{Level: inspect.LosesAll, Sentence: "Persistence is off, so sessions and messages last only while a majority of the nodes keep running."}
	case clustered && cfg.Cluster.ReplicaCount == 1:
		return inspect.Loss{Level: inspect.LosesNothing, Sentence: "A crash or a power cut would lose no acknowledged message, but with a cluster.replica_count of 1 the loss of a disk could."}
	case clustered:
		return inspect.Loss{Level: inspect.LosesNothing, Sentence: "A crash or a power cut, of one node or of all, would lose no acknowledged message of a persistent session."}
	case !p.Enabled:
		return inspect.Loss{Level: inspect.LosesAll, Sentence: "Persistence is off, so a crash or a restart would lose every session and message."}
	}
	level, crash, also := inspect.LosesNothing, "no acknowledged message of a persistent session", ""
	if p.MaxQueuedWrites > 0 {
		level, crash, also = inspect.LosesSome, fmt.Sprintf("up to %d acknowledged QoS 1 messages", p.MaxQueuedWrites), " also"
	}
	// The broker writes to no Redis that is known to keep less than its mode promises.
	switch synced := p.Mode == config.ModeSuperDurable; {
	case p.RedisURI == "" && p.DiskMode() == config.ModeSuperDurable, redis != nil && redis.Durability == redisstore.Always:
		return inspect.Loss{Level: level, Sentence: "A crash or a power cut would lose " + crash + "."}
	case p.RedisURI == "":
		crash += "; a power cut could" + also + " lose the last second"
	case redis == nil && synced:
		crash += `; Redis would lose nothing if it has "appendfsync always", which this mode requires`
	case redis == nil && p.Mode != config.ModeBestEffort:
		crash += "; Redis could" + also + ` lose up to 2 seconds with "appendfsync everysec", and nothing with "appendfsync always"`
	case redis == nil:
		crash += "; Redis could" + also + " lose what its own settings allow, which a test of the connection tells"
	default:
		crash += "; Redis could" + also + " lose " + redis.CanLose
	}
	if level = inspect.LosesSome; redis != nil && redis.Durability == redisstore.None {
		level = inspect.LosesAll
	}
	return inspect.Loss{Level: level, Sentence: "A crash of the broker would lose " + crash + "."}
}
