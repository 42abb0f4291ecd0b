package rig

import (
	"cmp"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/front/listen"
)

// Broker is a data directory and the `holdfast serve` that last ran on it.
type Broker struct {
	*Process
	DataDir string
	// Settings are KEY=VALUE pairs, and Ulimit the arguments of the shell's
	// ulimit, for the next start.
	Settings []string
	Ulimit   string
	// File is the settings file for the next start, if it has one.
	File string
	// Program is the build for the next start, if not [Binary].
	Program string
	// Listen and AdminListen are the addresses for the next start, if not free ports.
	Listen, AdminListen string
	// Address is where it takes MQTT clients, and Admin where it serves HTTP. Free
	// ports change with every start.
	Address, Admin string

	t testing.TB
}

// New returns a broker that has not been started.
func New(t testing.TB, settings ...string) *Broker {
	b := &Broker{t: t, DataDir: t.TempDir(), Settings: settings}
	t.Cleanup(func() {
		if t.Failed() && b.Process != nil {
			log := b.Output()
			t.Logf("the broker's log ends:\n%s", log[max(0, len(log)-8<<10):])
		}
	})
	return b
}

// Serve returns a broker that is ready for clients.
func Serve(t testing.TB, settings ...string) *Broker {
	t.Helper()
	b := New(t, settings...)
	b.Start()
	return b
}

// Drivers returns the values of network.driver that this system has.
func Drivers() []string {
	if listen.HasEpoll {
		return []string{config.DriverEpoll, config.DriverGoroutine}
	}
	return []string{config.DriverGoroutine}
}

// EachDriver runs a subtest for each driver, and gives it the setting.
func EachDriver(t *testing.T, test func(t *testing.T, driver string)) {
	for _, name := range Drivers() {
		t.Run(name, func(t *testing.T) { test(t, "network.driver="+name) })
	}
}

// Set changes or adds settings, for the next start.
func (b *Broker) Set(settings ...string) {
	for _, setting := range settings {
		key, _, _ := strings.Cut(setting, "=")
		b.Settings = slices.DeleteFunc(slices.Clone(b.Settings), func(s string) bool { return strings.HasPrefix(s, key+"=") })
		b.Settings = append(b.Settings, setting)
	}
}

const anyPort = "127.0.0.1:0"

// Spawn starts the process, and does not wait for it.
func (b *Broker) Spawn() {
	b.t.Helper()
	argv := []string{cmp.Or(b.Program, Binary(b.t)), "serve", "--data-dir", b.DataDir}
	argv = append(argv, "--listen", cmp.Or(b.Listen, anyPort), "--admin-listen", cmp.Or(b.AdminListen, anyPort))
	for _, setting := range b.Settings {
		argv = append(argv, "--set", setting)
	}
	if b.File != "" {
		argv = append(argv, "--config", b.File)
	}
	if b.Ulimit != "" {
		argv = append([]string{"sh", "-c", "ulimit " + b.Ulimit + ` && exec "$@"`, "sh"}, argv...)
	}
	b.Process = Run(b.t, argv...)
}

var listening = regexp.MustCompile(`(?s)protocol=mqtt address=(\S+)\n.*protocol=http address=(\S+)\n`)

// Start starts the process, and waits until it is ready for clients.
func (b *Broker) Start() {
	b.t.Helper()
	b.Spawn()
	b.AwaitListening()
}

// AwaitListening is the rest of Start, after Spawn.
func (b *Broker) AwaitListening() {
	b.t.Helper()
	Await(b.t, "the broker to listen", func() bool { return b.Listening() || b.Exited() })
	addresses := listening.FindStringSubmatch(b.Output())
	if addresses == nil {
		b.t.Fatalf("the broker did not start: exit status %d", b.Wait())
	}
	b.Address, b.Admin = addresses[1], addresses[2]
}

// Listening reports whether the process has got to the end of its recovery.
func (b *Broker) Listening() bool { return listening.MatchString(b.Output()) }

// Stop sends SIGTERM, and expects an exit status of 0.
func (b *Broker) Stop() {
	b.t.Helper()
	b.Terminate()
	b.Succeed()
}

// Wipe empties the data directory.
func (b *Broker) Wipe() {
	b.t.Helper()
	Must(b.t, os.RemoveAll(b.DataDir))
	Must(b.t, os.Mkdir(b.DataDir, 0o700))
}

// DiskUse returns the bytes in the data directory.
func (b *Broker) DiskUse() (bytes int) {
	_ = filepath.Walk(b.DataDir, func(_ string, file fs.FileInfo, err error) error { // files come and go
		if err == nil {
			bytes += int(file.Size())
		}
		return nil
	})
	return bytes
}

// Reload sends SIGHUP, and waits until the broker has taken its settings again.
func (b *Broker) Reload() {
	b.t.Helper()
	before := len(b.Output())
	b.Signal(syscall.SIGHUP)
	Await(b.t, "the reload", func() bool { return strings.Contains(b.Output()[before:], "settings reloaded") })
}

// Crash is kill -9 and a restart.
func (b *Broker) Crash() {
	b.t.Helper()
	b.Kill()
	b.Start()
}

var web = http.Client{Timeout: Patience, Transport: new(http.Transport)}

func (b *Broker) token() string {
	for _, setting := range b.Settings {
		if token, ok := strings.CutPrefix(setting, "admin.token="); ok {
			return token
		}
	}
	return ""
}

// Get asks the HTTP endpoint for a path, with the token if the settings have one.
func (b *Broker) Get(path string) (status int, body string) {
	b.t.Helper()
	status, body, err := b.TryGet(path)
	Must(b.t, err)
	return status, body
}

// TryGet is Get for a broker that may not answer.
func (b *Broker) TryGet(path string) (status int, body string, err error) {
	request, err := http.NewRequest(http.MethodGet, "http://"+b.Admin+path, nil)
	if err != nil {
		return 0, "", err
	}
	if token := b.token(); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := web.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// Metrics reads /metrics with Prometheus's own parser.
func (b *Broker) Metrics() map[string]*dto.MetricFamily {
	b.t.Helper()
	_, text := b.Get("/metrics")
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	Must(b.t, err)
	return families
}

// Metric returns a counter or gauge, chosen by the values of its labels. It must
// exist.
func (b *Broker) Metric(name string, labels ...string) int {
	b.t.Helper()
	for _, m := range b.Metrics()[name].GetMetric() {
		var values []string
		for _, label := range m.GetLabel() {
			values = append(values, label.GetValue())
		}
		if strings.Join(values, ",") == strings.Join(labels, ",") {
			return int(m.GetCounter().GetValue() + m.GetGauge().GetValue())
		}
	}
	b.t.Fatalf("/metrics has no %s%q", name, labels)
	return 0
}

// AwaitMetric waits until a metric without labels has a value.
func (b *Broker) AwaitMetric(name string, value int) {
	b.t.Helper()
	Await(b.t, name+" to be "+strconv.Itoa(value), func() bool { return b.Metric(name) == value })
}
