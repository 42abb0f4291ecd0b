package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/holdfast-mqtt/holdfast/internal/bench/launch"
)

// contender is a broker to measure.
type contender struct {
	name   string
	recipe launch.Recipe
	// settings says how it is set up, for the report.
	settings string
	// versionCommand prints the version on its first line.
	versionCommand []string
	version        string
	// targets gives, by scenario, the least ratio of Holdfast's messages per
	// CPU-second to this broker's.
	targets map[string]float64
}

// contenders returns Holdfast and then its peers. A peer needs only an entry here.
func contenders(o options) ([]contender, error) {
	settings := "default settings, with persistence"
	if len(o.serveArgs) > 0 {
		settings = "`" + strings.Join(o.serveArgs, " ") + "`"
	}
	all := []contender{{
		name:           "Holdfast",
		recipe:         launch.Holdfast(o.holdfast, o.serveArgs...),
		settings:       settings,
		versionCommand: []string{o.holdfast, "version"},
	}, {
		name:           "Mosquitto",
		recipe:         launch.Mosquitto(),
		settings:       "no persistence, `set_tcp_nodelay true`, no limit on queued or in-flight messages",
		versionCommand: []string{"mosquitto", "-h"},
		targets: map[string]float64{
			"durable": 4, "pairs0": 4, "pairs1": 4, "fanout": 4, "fanin": 4,
			"fleet": 0.7, "latency": 0.7, // where system calls dominate
		},
	}}
	for i := range all {
		c := &all[i]
		out, err := exec.Command(c.versionCommand[0], c.versionCommand[1:]...).Output()
		// mosquitto -h prints its version and then fails.
		if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran {
			return nil, fmt.Errorf("cannot run %s (%w); install it or correct its path", c.name, err)
		}
		c.version, _, _ = strings.Cut(string(out), "\n")
	}
	return all, nil
}
