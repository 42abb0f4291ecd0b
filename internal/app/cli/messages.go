package cli

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/app/admin/apiclient"
)

// A messageView is how many messages to show, and how much of each.
type messageView struct{ limit, maxPayload int }

// tablePayload is what a table shows of a payload unless asked, in bytes.
const tablePayload = 64

func (v *messageView) register(cmd *cobra.Command, limit int) {
	cmd.Flags().IntVarP(&v.limit, "limit", "n", limit, "show at most `N` messages, or 0 for all")
	cmd.Flags().IntVar(&v.maxPayload, "max-payload", 0,
		fmt.Sprintf("show at most `BYTES` of each payload (default %d, or %d with --json)", tablePayload, admin.DefaultPayloadShown))
}

func (v *messageView) print(ctx context.Context, r *remote, path string, query url.Values, header []string, cells func(admin.Message) []string) error {
	if !r.cmd.Flags().Changed("max-payload") {
		if v.maxPayload = tablePayload; r.json {
			v.maxPayload = admin.DefaultPayloadShown
		}
	}
	if err := cmp.Or(checkRange("--limit", v.limit, 0, math.MaxInt32), checkRange("--max-payload", v.maxPayload, 0, admin.MaxPayloadShown)); err != nil {
		return usageError{err}
	}
	limit := cmp.Or(v.limit, math.MaxInt-1)
	query.Set("limit", strconv.Itoa(min(limit+1, admin.MaxPageItems))) // one more shows whether there are more
	query.Set("max_payload", strconv.Itoa(v.maxPayload))

	shown, more := 0, false
	err := printList(r, func(yield func(admin.Message, error) bool) {
		for m, err := range apiclient.List[admin.Message](ctx, r.Client, path, query) {
			if more = err == nil && shown == limit; more || !yield(m, err) {
				return
			}
			shown++
		}
	}, func(admin.Message) []string { return header }, cells)
	if err == nil && more && !r.json {
		fmt.Fprintln(r.cmd.ErrOrStderr(), "there are more; raise --limit, or give 0 for all")
	}
	return err
}

var (
	queuedHeader   = []string{"POSITION", "STATE", "TOPIC", "QOS", "AGE", "SIZE", "PROPERTIES", "PAYLOAD"}
	retainedHeader = queuedHeader[2:]
)

func positionCell(m admin.Message) string {
	if m.Position == nil {
		return "-"
	}
	return strconv.FormatInt(*m.Position, 10)
}

func queuedCells(m admin.Message) []string {
	state := m.State
	if m.PacketID != 0 {
		state += fmt.Sprintf(" (id %d)", m.PacketID)
	}
	if m.Retain {
		state += ", retain"
	}
	if m.Tries > 0 {
		state += ", tried " + counted(int64(m.Tries), "time")
	}
	return append([]string{positionCell(m), state}, retainedCells(m)...)
}

func retainedCells(m admin.Message) []string {
	payload := showData(m.Payload, m.PayloadEncoding)
	if m.PayloadTruncated {
		payload += "… (truncated)"
	}
	if m.Problem != "" {
		payload = "(" + m.Problem + ")"
	}
	return []string{
		cmp.Or(m.Topic, "-"), fmt.Sprint(m.QoS), humanAge(m.AgeSeconds), humanSize(int64(m.PayloadBytes)),
		showProperties(m.Properties), payload,
	}
}

// showData gives binary data in hexadecimal, which people read better than base64.
func showData(data, encoding string) string {
	if encoding != admin.Base64 {
		return data
	}
	raw, err := base64.StdEncoding.DecodeString(data)
	if err != nil {
		return data
	}
	return fmt.Sprintf("hex:%x", raw)
}

// tableProperties is the most characters of properties in a row.
const tableProperties = 80

func showProperties(p admin.Properties) string {
	var parts []string
	add := func(name string, value any) { parts = append(parts, fmt.Sprint(name, "=", value)) }
	if p.ContentType != nil {
		add("content-type", *p.ContentType)
	}
	if p.PayloadFormat != nil {
		add("format", *p.PayloadFormat)
	}
	if p.MessageExpiry != nil {
		add("expires-in", humanAge(float64(*p.MessageExpiry)))
	}
	if p.ResponseTopic != nil {
		add("response-topic", *p.ResponseTopic)
	}
	if p.CorrelationData != nil {
		add("correlation", showData(*p.CorrelationData, p.CorrelationDataEncoding))
	}
	for _, id := range p.SubscriptionIDs {
		add("subscription", id)
	}
	for _, user := range p.User {
		parts = append(parts, user.Key+":"+user.Value)
	}
	text := []rune(strings.Join(parts, " "))
	if len(text) > tableProperties || p.UserTruncated {
		text = append(text[:min(len(text), tableProperties)], '…')
	}
	return cmp.Or(string(text), "-")
}
