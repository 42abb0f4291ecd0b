package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/holdfast-mqtt/holdfast/internal/base/textfile"
)

// A call is one request to the API, and the writer of its answer.
type call struct {
	*api
	w     http.ResponseWriter
	r     *http.Request
	query url.Values
	body  []byte

	role     role
	loggedIn bool // its token is that of a login
	begun    bool // the status has been sent
	logged   bool // its failure is in the log already
}

func newCall(a *api, w http.ResponseWriter, r *http.Request) *call {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
	c := &call{api: a, w: w, r: r}
	c.setDeadline(time.Time{}) // a purge or a backup takes as long as it takes
	return c
}

// readBody reads it whether or not the route takes one, so that none is oversized.
func (c *call) readBody() (err error) {
	if c.r.ContentLength <= MaxBodyBytes {
		c.body, err = io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, MaxBodyBytes))
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over || c.r.ContentLength > MaxBodyBytes {
		return refuse(http.StatusRequestEntityTooLarge, "too_large", "the body is over the limit of %d bytes; send less", MaxBodyBytes)
	}
	if err != nil {
		return invalid("cannot read the body: %v; send it again", err)
	}
	return nil
}

// decode reads the body. Like parse, it ignores nothing.
func (c *call) decode(into any) error {
	text, err := textfile.Read(bytes.NewReader(c.body), 2*MaxBodyBytes) // UTF-16 grows by half at most
	if err != nil || !utf8.ValidString(text) {                          // the decoder would quietly change it
		return invalid("the body is not UTF-8; send binary data in base64")
	}
	dec := json.NewDecoder(strings.NewReader(text))
	dec.DisallowUnknownFields()
	err = dec.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("%.80s cannot be that %.80s; see %s/openapi.json", cmp.Or(wrong.Field, "the body"), wrong.Value, Prefix)
	}
	switch {
	case errors.Is(err, io.EOF):
		return invalid("the body is empty; send a JSON object")
	case err != nil:
		return invalid("cannot read the body: %.200s; see %s/openapi.json", strings.TrimPrefix(err.Error(), "json: "), Prefix)
	case strings.TrimSpace(text[dec.InputOffset():]) != "":
		return invalid("the body goes on after its JSON object; send one")
	}
	return nil
}

// audit writes a line whatever log.level is: at info, or with an error as a warning.
func (c *call) audit(err error, message string, attrs ...any) {
	line := slog.NewRecord(time.Now(), slog.LevelInfo, message, 0)
	if line.Add(attrs...); err != nil {
		line.Level, c.logged = slog.LevelWarn, true
		line.Add("error", err)
	}
	_ = c.log.Handler().Handle(c.r.Context(), line) // as in slog.Logger: there is nowhere to report it
}

// A parameter is a key of a route's query. One with a max is a number.
type parameter struct {
	name               string
	required           bool
	min, max, fallback int64
	oneof              string // its only values, with spaces between
	maxLength          int
}

// parse accepts only what the route declares. A misspelt or mangled parameter
// that was ignored could change what a request deletes.
func (c *call) parse(parameters []parameter) (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return invalid("malformed query: %v; percent-encode each value", err)
	}
	var names []string
	for _, p := range parameters {
		names = append(names, p.name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.query)) {
		if !slices.Contains(names, name) {
			return invalid("unknown parameter %.80q; this route takes [%s]", name, strings.Join(names, ", "))
		}
		if len(c.query[name]) > 1 {
			return invalid("%s is given twice; keep one", name)
		}
	}
	for _, p := range parameters {
		if p.required && c.text(p) == "" {
			return invalid("%s is missing; add it to the query, percent-encoded", p.name)
		}
		if values := strings.Fields(p.oneof); len(values) > 0 && c.text(p) != "" && !slices.Contains(values, c.text(p)) {
			return invalid("%s cannot be %.80q; use %s", p.name, c.text(p), strings.Join(values, " or "))
		}
		if p.maxLength > 0 && len(c.text(p)) > p.maxLength {
			return invalid("%s is too long; use up to %d bytes", p.name, p.maxLength)
		}
		if p.max > 0 && c.query.Has(p.name) {
			if n, err := strconv.ParseInt(c.text(p), 10, 64); err != nil || n < p.min || n > p.max {
				return invalid("%s cannot be %.80q; use %d to %d", p.name, c.text(p), p.min, p.max)
			}
		}
	}
	return nil
}

func (c *call) text(p parameter) string { return c.query.Get(p.name) }

func (c *call) number(p parameter) int64 {
	if n, err := strconv.ParseInt(c.text(p), 10, 64); err == nil {
		return n
	}
	return p.fallback // parse has seen to it that the parameter is absent
}

// writeChunk is what a reader must take within the stall time-out.
const writeChunk = 32 << 10

// Write has no deadline for the whole of p, or of the answer, only for each chunk.
func (c *call) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, writeChunk) {
		c.begun = true
		c.extendDeadline()
		n, err := c.w.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *call) extendDeadline() { c.setDeadline(time.Now().Add(c.stall)) }

func (c *call) setDeadline(t time.Time) {
	_ = http.NewResponseController(c.w).SetWriteDeadline(t) // if the socket has gone, the next write says so
}

func (c *call) reply(body any) error { return c.replyWith(http.StatusOK, body) }

func (c *call) replyWith(status int, body any) error {
	var text bytes.Buffer
	if err := newEncoder(&text).Encode(body); err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.Header().Set("Content-Length", strconv.Itoa(text.Len()))
	c.w.WriteHeader(status)
	_, err := c.Write(text.Bytes())
	return err
}

func newEncoder(w io.Writer) *json.Encoder {
	enc := json.NewEncoder(w)
	enc.SetEscapeHTML(false)
	return enc
}

// maxPageBytes bounds the JSON of a page's items, unless it has only one.
const maxPageBytes = 4 << 20

// A pager gathers a page. It is offered one item more than it takes, which is
// how it knows that there is a next page.
type pager struct {
	call  *call
	limit int
	page  Page[json.RawMessage]
	bytes int
	more  bool
	err   error
}

func (c *call) newPager() *pager {
	return &pager{call: c, limit: int(c.number(limit)), page: Page[json.RawMessage]{Items: []json.RawMessage{}}}
}

// add reports whether the page had room for the item.
func (p *pager) add(item any) bool {
	if p.more = p.more || len(p.page.Items) == p.limit; p.more {
		return false
	}
	var text bytes.Buffer
	p.err = newEncoder(&text).Encode(item)
	p.bytes += text.Len()
	if p.more = p.err != nil || p.bytes > maxPageBytes && len(p.page.Items) > 0; p.more {
		return false
	}
	p.page.Items = append(p.page.Items, text.Bytes())
	return true
}

// reply sends the page. The next one is the same request with cursor set to value.
func (p *pager) reply(cursor parameter, value string) error {
	if p.err != nil {
		return p.err
	}
	if p.more {
		query := maps.Clone(p.call.query)
		query.Set(cursor.name, value)
		p.page.Next = new(p.call.r.URL.Path + "?" + query.Encode())
	}
	return p.call.reply(p.page)
}
