package survey

import (
	"bufio"
	"errors"
	"io"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/peer"
	"github.com/holdfast-mqtt/holdfast/internal/storage/shard"
)

// A call is one HTTP request on a connection of its own, so none is ever retried:
//
//	POST /survey/VERSION    a [clusterpb.SurveyRequest]
//	200 OK                  each [clusterpb.SurveyPart] behind its length; the last says so
const (
	pathPrefix = "/survey/"
	version    = 1

	maxRequestBytes = 1 << 20
	// maxPartBytes is enough for the largest message, in a chunk of a backup.
	maxPartBytes = peer.MaxFrame
	// partItems is how many clients or queues one part holds.
	partItems = 256
)

type operation string

const (
	opOverview   operation = "overview"
	opClients    operation = "clients"
	opClient     operation = "client"
	opDisconnect operation = "disconnect"
	opDelete     operation = "delete"
	opQueues     operation = "queues"
	opFindQueue  operation = "find-queue"
	opBrowse     operation = "browse"
	opPurge      operation = "purge"
	opExport     operation = "export"
	opQueue      operation = "queue"
	opReceivers  operation = "receivers"
	opHistory    operation = "history"
	opVerdict    operation = "verdict"
	opBrowseDead operation = "browse-dead"
	opPurgeDead  operation = "purge-dead"
	opSetAside   operation = "set-aside"
	opRetry      operation = "retry"
)

type request struct {
	Op    operation
	ID    string // for opClients, the one to start after; for opReceivers, the topic
	From  int64  // for opSetAside and opRetry, the position
	Limit int
	Hold  time.Duration

	Search       inspect.Search
	State, Order string
	Now          int64 // for opHistory: the caller's clock, in Unix milliseconds
}

type part struct {
	Clients   []inspect.Client
	Queues    []inspect.Queue
	Receivers []inspect.Receiver
	Message   *inspect.Message

	// The answer to opExport has one part with each of the first two, and then chunks.
	Held      *shard.Share
	Confirmed bool
	Chunk     *shard.Chunk

	// Working is all that a part has which only shows that a long change goes on.
	Working bool

	// The rest is set only in the last part.
	Last    bool
	Failure *failure
	Summary summary
	Samples []inspect.Sample
	Verdict inspect.Verdict
	Queue   inspect.Queue
	Client  inspect.ClientDetail
	// Count is of the messages changed, or in every part of opQueues and opReceivers of the
	// whole list.
	Count int64
}

func writePart(w io.Writer, p part) error {
	_, err := protodelim.MarshalTo(w, encodePart(p))
	return err
}

func readPart(r *bufio.Reader) (part, error) {
	var m clusterpb.SurveyPart
	if err := (protodelim.UnmarshalOptions{MaxSize: maxPartBytes}).UnmarshalFrom(r, &m); err != nil {
		return part{}, err
	}
	return decodePart(&m)
}

func readRequest(body []byte) (request, error) {
	var m clusterpb.SurveyRequest
	err := proto.Unmarshal(body, &m)
	return decodeRequest(&m), err
}

// failure is an error that has crossed the network.
type failure struct{ Kind, Text string }

var kinds = map[string]error{"not-found": inspect.ErrNotFound, "invalid": inspect.ErrInvalid, "unavailable": inspect.ErrUnavailable}

func newFailure(err error) *failure {
	if err == nil {
		return nil
	}
	// Doubt outranks the others.
	for _, kind := range []string{"unavailable", "invalid", "not-found"} {
		if errors.Is(err, kinds[kind]) {
			return &failure{Kind: kind, Text: err.Error()}
		}
	}
	return &failure{Kind: "other", Text: err.Error()}
}

func (f *failure) Error() string { return f.Text }
func (f *failure) Unwrap() error { return kinds[f.Kind] }
