package broker

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/hub"
)

// deadLetterWarning names the queues that have the most of a node's dead letters.
func deadLetterWarning(hub *hub.Hub, total int64) string {
	queues, _ := hub.Ops.ListQueues(inspect.QueueQuery{Order: inspect.MostDead, Limit: namedQueues})
	queues = slices.DeleteFunc(queues, func(q inspect.Queue) bool { return q.DeadLetters == 0 })
	if len(queues) == 0 { // a large broker ranks its queues only now and then
		return "some messages could not be delivered, and are kept as dead letters; find them with holdfast queues list"
	}
	var names []string
	for _, q := range queues {
		names = append(names, fmt.Sprintf("%.200q (%v)", q.ClientID, q.DeadLetterReasons))
		total -= q.DeadLetters
	}
	if len(queues) == namedQueues && total > 0 {
		names = append(names, "and other queues")
	}
	return fmt.Sprintf("undelivered messages are kept as dead letters for %s; before you retry or purge them, read them with %s",
		strings.Join(names, ", "), inspect.PeekDeadCommand(queues[0].ClientID))
}
