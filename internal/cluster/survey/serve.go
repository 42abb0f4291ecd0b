package survey

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/base/throttle"
)

const (
	// maxCalls bounds the calls being answered. Others wait, until their callers give up.
	maxCalls = 64
	// readerWait is how long a caller may take over one part before its call is ended.
	readerWait = 10 * time.Minute
)

// Server answers the other nodes.
type Server struct {
	local   Local
	log     *slog.Logger
	http    *http.Server
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Serve answers on a listener that only members can reach: it checks no credentials.
func Serve(l net.Listener, local Local, logger *slog.Logger) *Server {
	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{local: local, cancel: cancel, log: throttle.Logger(cmp.Or(logger, slog.New(slog.DiscardHandler)))}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+pathPrefix+"{version}", s.handle)
	s.http = &http.Server{
		Handler: mux, ReadTimeout: answerWait,
		ErrorLog:    slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				s.running.Add(1)
			case http.StateClosed:
				s.running.Done()
			}
		},
	}
	s.running.Go(func() {
		s.log.Debug("stopped answering other nodes", "error", s.http.Serve(netutil.LimitListener(l, maxCalls)))
	})
	return s
}

// Close closes the listener, ends the calls in progress and waits for them.
func (s *Server) Close() error {
	err := s.http.Close()
	s.cancel()
	s.running.Wait()
	return err
}

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	// Only once the body is read to its end does a caller that leaves cancel the call.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	var req request
	if theirs := r.PathValue("version"); theirs != strconv.Itoa(version) {
		err = fmt.Errorf("survey version %.20q is not the %d that this node speaks; upgrade the older node", theirs, version)
	} else if err == nil {
		req, err = readRequest(body)
	}
	if err != nil {
		s.log.Warn("refused another node's request", "remote", r.RemoteAddr, "error", err)
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	response := http.NewResponseController(w)
	var broken error
	send := func(p part) bool {
		if broken == nil {
			broken = cmp.Or(response.SetWriteDeadline(time.Now().Add(readerWait)), writePart(w, p))
		}
		if broken == nil && (p.Held != nil || p.Confirmed || p.Working) {
			broken = response.Flush()
		}
		return broken == nil
	}
	last, err := answer(r.Context(), s.local, req, send)
	last.Last = true
	last.Failure = newFailure(err)
	send(last)
}

// answer carries out a request. It sends all parts but the last, which it returns.
func answer(ctx context.Context, local Local, req request, send func(part) bool) (last part, err error) {
	switch req.Op {
	case opOverview:
		last.Summary = summarise(local.Overview())
	case opClients:
		var all []inspect.Client
		all, err = local.Clients(ctx, inspect.ClientQuery{Search: req.Search, State: req.State, After: req.ID, Limit: max(req.Limit, 0)})
		for some := range slices.Chunk(all, partItems) {
			send(part{Clients: some})
		}
	case opQueues:
		all, total, err := local.Queues(ctx, inspect.QueueQuery{Search: req.Search, Order: req.Order, Limit: max(req.Limit, 0)})
		for some := range slices.Chunk(all, partItems) {
			send(part{Queues: some, Count: int64(total)})
		}
		return part{Count: int64(total)}, err
	case opReceivers:
		all, total, err := local.Receivers(ctx, req.ID, max(req.Limit, 0))
		for some := range slices.Chunk(all, partItems) {
			send(part{Receivers: some, Count: int64(total)})
		}
		return part{Count: int64(total)}, err
	case opHistory:
		last.Samples = historyFor(ctx, local, req.From, req.Now)
	case opVerdict:
		last.Verdict, err = local.Verdict(ctx, req.ID)
	case opQueue:
		last.Queue, err = local.Queue(ctx, req.ID)
	case opClient:
		last.Client, err = local.Client(ctx, req.ID)
	case opDisconnect:
		err = local.Disconnect(ctx, req.ID)
	case opDelete:
		err = local.Delete(ctx, req.ID)
	case opFindQueue:
		err = local.Browse(ctx, req.ID, 0, func(*inspect.Message) bool { return false })
	case opBrowse:
		err = local.Browse(ctx, req.ID, req.From, func(m *inspect.Message) bool { return send(part{Message: m}) })
	case opPurge:
		last.Count, err = local.Purge(ctx, req.ID)
	case opBrowseDead:
		err = local.BrowseDead(ctx, req.ID, req.From, func(m *inspect.Message) bool { return send(part{Message: m}) })
	case opPurgeDead:
		last.Count, err = local.PurgeDead(ctx, req.ID)
	case opSetAside:
		last.Count, err = local.SetAside(ctx, req.ID, req.From)
	case opRetry:
		showingLife(send, func() { last.Count, err = local.Retry(ctx, req.ID, req.From) })
	case opExport:
		err = local.Export(ctx, min(req.Hold, holds.Longest), exportParts(send))
	default:
		err = fmt.Errorf("it does not know the request %.40q; upgrade it", req.Op)
	}
	return last, err
}

// showingLife does work that takes longer the deeper a queue is, and meanwhile keeps the
// caller from taking this node for silent.
func showingLife(send func(part) bool, work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case <-done:
			return
		case <-time.After(answerWait):
			send(part{Working: true})
		}
	}
}
