package admin

import (
	"net/http"
	"slices"
)

// changed records a change whose subject is in the query, and answers.
func (c *call) changed(action string, subject parameter, count int64, err error) error {
	if err := c.record(action, []any{subject.name, c.text(subject)}, count, err); err != nil {
		return err
	}
	return c.reply(Change{count})
}

// record writes the audit line of a change, and returns its error. One that failed midway
// gets its line too, since part of it may have happened.
func (c *call) record(action string, subject []any, count int64, err error) error {
	if err != nil && explain(err).status < http.StatusInternalServerError {
		return err
	}
	attrs := slices.Concat([]any{"action", action}, subject, []any{"remote", c.r.RemoteAddr})
	if err != nil {
		c.audit(err, "admin change", attrs...)
		return err
	}
	c.audit(nil, "admin change", append(attrs, "count", count)...)
	return nil
}
