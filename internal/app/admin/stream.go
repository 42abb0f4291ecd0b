package admin

import (
	"bufio"
	"io"
	"net/http"
	"strconv"
)

// These leave most of [MaxConnections] to probes and scrapes. They are apart so that
// the read-only token cannot keep a backup out.
const (
	maxExports = 4
	maxBackups = 2
)

// stream answers with what produce writes. An error before the first chunk has
// gone is an ordinary failure; a later one breaks the connection.
func (c *call) stream(slots chan struct{}, contentType string, produce func(io.Writer) error) error {
	if !c.r.ProtoAtLeast(1, 1) {
		return invalid("HTTP/1.0 cannot tell a whole stream from a broken one; use HTTP/1.1")
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	default:
		return refuse(http.StatusTooManyRequests, "busy", "%d like it are running; try again when one has ended", cap(slots))
	}
	c.w.Header().Set("Content-Type", contentType)
	w := bufio.NewWriterSize(c, writeChunk)
	if err := produce(w); err != nil {
		return err
	}
	return w.Flush()
}

func (c *call) backup() error {
	return c.stream(c.backups, "application/octet-stream", func(w io.Writer) error {
		return c.broker.Backup(c.r.Context(), w, func(size int64) {
			c.w.Header().Set(SizeHeader, strconv.FormatInt(size, 10))
		})
	})
}
