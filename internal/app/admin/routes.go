package admin

import (
	_ "embed"
	"math"
	"net/http"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

// Client ids and filters go in the query, not the path: an id may be "..", or
// hold "//", which browsers, proxies and routers tidy away however it is escaped.
var (
	clientID    = parameter{name: "client_id", required: true}
	filter      = parameter{name: "filter", required: true}
	after       = parameter{name: "after"}
	ticket      = parameter{name: "ticket"}
	search      = parameter{name: "search", maxLength: inspect.MaxSearch}
	state       = parameter{name: "state", oneof: inspect.StateConnected + " " + inspect.StateOffline}
	order       = parameter{name: "order", oneof: inspect.Deepest + " " + inspect.Oldest + " " + inspect.MostDead}
	afterTime   = parameter{name: "after", max: 1<<53 - 1}
	offset      = parameter{name: "offset", max: math.MaxInt32 - MaxPageItems}
	from        = parameter{name: "from", max: 1<<53 - 1}
	position    = parameter{name: "position", required: true, max: 1<<53 - 1}
	anyPosition = parameter{name: "position", max: 1<<53 - 1}
	limit       = parameter{name: "limit", min: 1, max: MaxPageItems, fallback: 100}
	maxPayload  = parameter{name: "max_payload", max: MaxPayloadShown, fallback: DefaultPayloadShown}
)

// The routes that take a ticket for a token.
const (
	queueExport      = "/queue/export"
	deadLetterExport = "/queue/dead-letters/export"
)

var routes = []struct {
	method, path string
	needs        role
	parameters   []parameter
	serve        func(*call) error
}{
	{http.MethodPost, "/login/code", reader, nil, (*call).issueLoginCode},
	{http.MethodPost, "/login", reader, nil, (*call).logIn},
	{http.MethodGet, "/login", reader, nil, (*call).whoAmI},
	{http.MethodGet, "/status", reader, nil, (*call).status},
	{http.MethodGet, "/history", reader, []parameter{afterTime}, (*call).history},
	{http.MethodGet, "/bridges", reader, nil, (*call).listBridges},
	{http.MethodGet, "/cluster", reader, nil, (*call).cluster},
	{http.MethodGet, "/cluster/safe-to-stop", reader, []parameter{anyNode}, (*call).safeToStop},
	{http.MethodPost, "/cluster/turn", operator, nil, (*call).takeTurn},
	{http.MethodPost, "/cluster/drain", operator, []parameter{node}, assign("drain member", inspect.DutyDrained)},
	{http.MethodPost, "/cluster/resume", operator, []parameter{node}, assign("resume member", inspect.DutyActive)},
	{http.MethodDelete, "/cluster/member", operator, []parameter{node}, assign("remove member", inspect.DutyLeaving)},
	{http.MethodGet, "/cluster/recovery", reader, nil, (*call).planRecovery},
	{http.MethodPost, "/cluster/recovery", operator, []parameter{plan}, (*call).recoverCluster},
	{http.MethodGet, "/clients", reader, []parameter{search, state, after, limit}, (*call).listClients},
	{http.MethodGet, "/client", reader, []parameter{clientID}, (*call).showClient},
	{http.MethodDelete, "/client", operator, []parameter{clientID}, (*call).deleteClient},
	{http.MethodPost, "/client/disconnect", operator, []parameter{clientID}, (*call).disconnectClient},
	{http.MethodGet, "/queues", reader, []parameter{search, order, offset, limit}, (*call).listQueues},
	{http.MethodGet, "/queue", reader, []parameter{clientID}, (*call).showQueue},
	{http.MethodGet, "/queue/messages", reader, []parameter{clientID, from, limit, maxPayload}, peek(Broker.Browse)},
	{http.MethodDelete, "/queue/messages", operator, []parameter{clientID}, (*call).purgeQueue},
	{http.MethodGet, queueExport, reader, []parameter{clientID, from, ticket}, export(Broker.Browse, "queue.jsonl")},
	{http.MethodPost, queueExport + "/ticket", reader, []parameter{clientID}, issueTicket(queueExport)},
	{http.MethodPost, "/queue/set-aside", operator, []parameter{clientID, position}, (*call).setAside},
	{http.MethodGet, "/queue/dead-letters", reader, []parameter{clientID, from, limit, maxPayload}, peek(Broker.BrowseDead)},
	{http.MethodDelete, "/queue/dead-letters", operator, []parameter{clientID}, (*call).purgeDeadLetters},
	{http.MethodPost, "/queue/dead-letters/retry", operator, []parameter{clientID, anyPosition}, (*call).retryDeadLetters},
	{http.MethodGet, deadLetterExport, reader, []parameter{clientID, from, ticket}, export(Broker.BrowseDead, "dead-letters.jsonl")},
	{http.MethodPost, deadLetterExport + "/ticket", reader, []parameter{clientID}, issueTicket(deadLetterExport)},
	{http.MethodGet, "/retained", reader, []parameter{filter, after, limit, maxPayload}, (*call).listRetained},
	{http.MethodDelete, "/retained", operator, []parameter{filter}, (*call).deleteRetained},
	{http.MethodGet, "/retained/tree", reader, []parameter{prefix, after, limit}, (*call).listBranches},
	{http.MethodGet, "/receivers", reader, []parameter{topicName, limit}, (*call).listReceivers},
	{http.MethodGet, "/tail", reader, []parameter{filter, maxPayload}, (*call).tail},
	{http.MethodPost, "/publish", operator, nil, (*call).publish},
	{http.MethodGet, "/settings", reader, nil, (*call).showSettings},
	{http.MethodPatch, "/settings", operator, nil, (*call).changeSettings},
	{http.MethodPost, "/settings/preview", operator, nil, (*call).previewSettings},
	{http.MethodPost, "/settings/redis-test", operator, nil, (*call).testRedis},
	{http.MethodGet, "/backup", operator, nil, (*call).backup},
	{http.MethodGet, "/openapi.json", reader, nil, (*call).openAPI},
}

//go:embed openapi.yaml
var openAPISource []byte

func (c *call) openAPI() error {
	var document map[string]any
	if err := yaml.Unmarshal(openAPISource, &document); err != nil {
		return err
	}
	return c.reply(document)
}
