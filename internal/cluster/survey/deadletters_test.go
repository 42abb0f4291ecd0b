package survey

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-mqtt/holdfast/internal/base/inspect"
)

func (n *node) Retry(ctx context.Context, id string, _ int64) (int64, error) {
	d, err := n.get(ctx, "Retry", id, true)
	return d.Messages, err
}

func (n *node) SetAside(ctx context.Context, id string, _ int64) (int64, error) {
	_, err := n.get(ctx, "SetAside", id, true)
	return 1, err
}

func TestARetryTakesAsLongAsItTakes(t *testing.T) {
	onCluster(t, func(t *testing.T, c *cluster) {
		for name, n := range c.nodes {
			n.put("of "+name, 7, false)
			n.before = func(ctx context.Context, method string) error {
				if method == "Retry" || method == "SetAside" {
					time.Sleep(3 * workWait)
				}
				return ctx.Err()
			}
		}
		for name := range c.nodes {
			if n, err := c.Retry(t.Context(), "of "+name, inspect.All); n != 7 || err != nil {
				t.Errorf("on %s: %d, %v", name, n, err)
			}
		}
		_, err := c.SetAside(t.Context(), "of b", 0)
		if !errors.Is(err, inspect.ErrUnavailable) || !strings.Contains(err.Error(), "silent for 30s; the set-aside may or may not") {
			t.Errorf("got %v", err)
		}
	})
}
