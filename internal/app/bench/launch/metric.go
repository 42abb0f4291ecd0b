package launch

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Metric reads a metric without labels from a broker that [Holdfast] prepared.
func (b *Broker) Metric(ctx context.Context, name string) (float64, error) {
	flag := slices.Index(b.cmd.Args, "--admin-listen")
	if flag < 0 {
		return 0, errors.New("only Holdfast has metrics")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+b.cmd.Args[flag+1]+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		if value, ok := strings.CutPrefix(lines.Text(), name+" "); ok {
			return strconv.ParseFloat(value, 64)
		}
	}
	return 0, cmp.Or(lines.Err(), fmt.Errorf("/metrics has no %s", name))
}
