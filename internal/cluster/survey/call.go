package survey

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
	"github.com/holdfast-mqtt/holdfast/internal/cluster/clusterpb"
)

// How long a node may be silent before it counts as unavailable.
const (
	overviewWait = 2 * time.Second // it is polled, and matters most when a node is down
	answerWait   = 5 * time.Second
	workWait     = 30 * time.Second // for what needs a commit or the disk
)

// changes reports whether it does, so that a lost answer leaves doubt.
func (op operation) changes() bool {
	return slices.Contains([]operation{opDisconnect, opDelete, opPurge, opPurgeDead, opSetAside, opRetry}, op)
}

func (op operation) wait() time.Duration {
	switch {
	case op == opOverview, op == opHistory:
		return overviewWait
	case op.changes(), op == opBrowse, op == opBrowseDead, op == opExport:
		return workWait
	}
	return answerWait
}

// call is a request to another node, whose answer is read a part at a time.
type call struct {
	ctx   context.Context
	peer  Peer
	op    operation
	parts *bufio.Reader
	close func()
}

// start sends a request. Unless that fails, the call must be closed.
func (b *Broker) start(ctx context.Context, p Peer, req request) (*call, error) {
	c := &call{ctx: ctx, peer: p, op: req.Op}
	dialCtx, cancel := context.WithTimeout(ctx, min(req.Op.wait(), answerWait))
	defer cancel()
	conn, err := b.dial(dialCtx, p.Address)
	if err != nil {
		return nil, c.explain(err)
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	c.close = func() {
		stop()
		conn.Close()
	}
	c.parts, err = exchange(impatient{conn: conn, wait: req.Op.wait()}, req)
	if err != nil {
		c.close()
		return nil, c.lost(err)
	}
	return c, nil
}

func exchange(conn io.ReadWriter, req request) (*bufio.Reader, error) {
	body := bytes.NewReader(clusterpb.Append(nil, encodeRequest(req)))
	post, err := http.NewRequest(http.MethodPost, "http://peer"+pathPrefix+strconv.Itoa(version), body)
	if err != nil {
		return nil, err
	}
	post.Close = true
	if err := post.Write(conn); err != nil {
		return nil, err
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), post) //nolint:bodyclose // that would read it all; the connection is closed instead
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(io.LimitReader(reply.Body, 200))
		return nil, fmt.Errorf("it refused the request: %q", bytes.TrimSpace(why))
	}
	return bufio.NewReader(reply.Body), nil
}

// next returns the next part. With the last comes the node's error, if it had one.
func (c *call) next() (part, error) {
	if err := c.ctx.Err(); err != nil {
		return part{}, err
	}
	p, err := readPart(c.parts)
	if err != nil {
		return part{}, c.lost(err)
	}
	switch {
	case p.Failure == nil:
		return p, nil
	case errors.Is(p.Failure, inspect.ErrNotFound), errors.Is(p.Failure, inspect.ErrInvalid):
		return p, p.Failure
	}
	return p, fmt.Errorf("node %q: %w", c.peer.Name, p.Failure)
}

// lost explains a failure after the node may have had the request.
func (c *call) lost(err error) error {
	err = c.explain(err)
	if c.op.changes() {
		return fmt.Errorf("%w; the %s may or may not have happened", err, c.op)
	}
	return err
}

func (c *call) explain(err error) error {
	switch {
	case c.ctx.Err() != nil:
		return c.ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("it was silent for %v", c.op.wait())
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = errors.New("it hung up before the end of its answer")
	}
	return fmt.Errorf("node %q is %w: %w", c.peer.Name, inspect.ErrUnavailable, err)
}

// here stands for the local node, where a Peer is wanted.
func (b *Broker) here() Peer { return Peer{Name: b.name} }

// ask makes a request of any node, and returns the last part of its answer. If visit
// returns false for an earlier one, the rest is abandoned.
func (b *Broker) ask(ctx context.Context, p Peer, req request, visit func(part) bool) (part, error) {
	if p == b.here() {
		return answer(ctx, b.Local, req, visit)
	}
	c, err := b.start(ctx, p, req)
	if err != nil {
		return part{}, err
	}
	defer c.close()
	for {
		if got, err := c.next(); err != nil || got.Last || visit != nil && !visit(got) {
			return got, err
		}
	}
}

// impatient fails a read or write that is stuck. Time between them is the caller's.
type impatient struct {
	conn net.Conn
	wait time.Duration
}

func (c impatient) Read(p []byte) (int, error) {
	_ = c.conn.SetReadDeadline(time.Now().Add(c.wait)) // if it is closed, the read says so
	return c.conn.Read(p)
}

func (c impatient) Write(p []byte) (int, error) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(c.wait))
	return c.conn.Write(p)
}
