package admin

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func (c *call) showSettings() error { return c.reply(c.broker.Settings()) }

// amendment takes a number or a boolean as the text that it is written in.
func (c *call) amendment() (a inspect.Amendment, err error) {
	var body SettingsChange
	if err := c.decode(&body); err != nil {
		return a, err
	}
	if body.Changes == nil {
		return a, invalid(`changes is missing; write {"changes": {"KEY": "VALUE"}}`)
	}
	a = inspect.Amendment{Changes: map[string]*string{}, AcceptStranding: body.AcceptStranding}
	for key, raw := range body.Changes {
		var value *string
		if raw[0] == '{' || raw[0] == '[' {
			return a, invalid("%.80q must have a single value; write each key in full, like persistence.mode", key)
		}
		if json.Unmarshal(raw, &value) != nil {
			value = new(string(raw))
		}
		a.Changes[key] = value
	}
	return a, nil
}

func (c *call) previewSettings() error {
	a, err := c.amendment()
	if err != nil {
		return err
	}
	preview, err := c.broker.Preview(a)
	if err != nil {
		return err
	}
	return c.reply(preview)
}

func (c *call) changeSettings() error {
	a, err := c.amendment()
	if err != nil {
		return err
	}
	settings, err := c.broker.Change(c.r.Context(), a)
	var changes []string
	for _, key := range slices.Sorted(maps.Keys(a.Changes)) {
		switch value := a.Changes[key]; {
		case value == nil:
			changes = append(changes, key+" taken back")
		case config.IsSecret(key) && *value != "":
			changes = append(changes, key+" set")
		default:
			changes = append(changes, key+"="+*value)
		}
	}
	subject := []any{"settings", strings.Join(changes, ", "), "accept_stranding", a.AcceptStranding}
	if err := c.record("change settings", subject, int64(len(changes)), err); err != nil {
		return err
	}
	return c.reply(settings)
}

func (c *call) testRedis() error {
	var body RedisAddress
	if err := c.decode(&body); err != nil {
		return err
	}
	test, err := c.broker.TestRedis(c.r.Context(), body.URI, body.Mode)
	if err != nil {
		return err
	}
	return c.reply(test)
}
