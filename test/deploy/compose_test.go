//go:build linux

package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast-mqtt/holdfast/test/rig"
)

type composeService struct {
	Build       struct{ Context, Dockerfile string }
	Image       string
	Command     []string
	Environment map[string]string
	Volumes     []struct{ Type, Source, Target string }
	Ports       []struct {
		HostIP    string `json:"host_ip"`
		Published string
		Target    int
	}
}

// compose returns the services of a file, as Compose understands them.
func compose(t *testing.T, name, variables string) (map[string]composeService, error) {
	var project struct{ Services map[string]composeService }
	text, err := output("env", "-u", "CLUSTER_SECRET", "docker-compose", "--env-file", write(t, filepath.Join(t.TempDir(), ".env"), variables),
		"-f", filepath.Join(repository, "deploy/compose", name+".yaml"), "config", "--format", "json")
	if err == nil {
		err = json.Unmarshal([]byte(text), &project)
	}
	return project.Services, err
}

const withSecret = "CLUSTER_SECRET=known-to-these-three\n"

func TestComposeKeepsMessagesAcrossKill(t *testing.T) {
	for _, name := range []string{"single", "redis", "cluster"} {
		t.Run(name, func(t *testing.T) { withHost(t, func(h *host) { killProject(h, name) }) })
	}
}

func killProject(h *host, file string) {
	t := h.t
	services, err := compose(t, file, withSecret)
	rig.Must(t, err)
	var specs []containerSpec
	var redis []string
	volumes := map[string]string{}
	for i, name := range slices.Sorted(maps.Keys(services)) {
		s := services[name]
		spec := containerSpec{ip: fmt.Sprint("127.0.1.", i+1), args: s.Command, mounts: map[string]string{}}
		h.names += spec.ip + " " + name + "\n"
		for _, port := range s.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s publishes %s to other machines", name, port.Published)
			}
		}
		for _, v := range s.Volumes {
			if volumes[v.Source] == "" {
				volumes[v.Source] = h.dockerVolume(v.Target)
			}
			spec.mounts[v.Target] = volumes[v.Source]
		}
		for key, value := range s.Environment {
			spec.env = append(spec.env, key+"="+value)
		}
		switch {
		case strings.HasPrefix(s.Image, "redis:"): // whose image works in /data
			redis = slices.Concat(s.Command, []string{"--bind", spec.ip, "--dir", spec.mounts["/data"]})
		case s.Image == "":
			if read(t, filepath.Join(s.Build.Context, s.Build.Dockerfile)) != read(t, filepath.Join(repository, "Dockerfile")) {
				t.Errorf("%s is built from %+v", name, s.Build)
			}
			specs = append(specs, spec)
		}
	}

	up := func() (brokers []*container, all []*rig.Process) {
		if redis != nil {
			all = append(all, rig.Run(t, redis...))
		}
		for _, spec := range specs {
			c := h.start(spec)
			brokers, all = append(brokers, c), append(all, c.Process)
		}
		for _, c := range brokers {
			c.awaitHealth()
		}
		return brokers, all
	}
	brokers, all := up()
	if redis != nil {
		brokers[0].Metric("holdfast_redis_durability", "everysec")
	}
	collect := leave(t, brokers[0].Broker, 100, 64)
	for _, c := range brokers {
		c.Kill()
	}
	if redis != nil { // with everysec, it may lose its last seconds if it is killed too
		all[0].Terminate()
		all[0].Wait()
	}
	brokers, _ = up()
	collect(brokers[len(brokers)-1].Broker)
}

func TestComposeClusterHasNoDefaultSecret(t *testing.T) {
	if _, err := compose(t, "cluster", ""); err == nil || !strings.Contains(err.Error(), "CLUSTER_SECRET is missing") {
		t.Errorf("got %v", err)
	}
}

// Prometheus and Grafana are not run, but their files must be where they look, and agree.
func TestComposeMonitoring(t *testing.T) {
	services, err := compose(t, "cluster", withSecret)
	rig.Must(t, err)
	root := t.TempDir()
	for _, v := range slices.Concat(services["prometheus"].Volumes, services["grafana"].Volumes) {
		if v.Type == "bind" {
			write(t, root+v.Target, strings.ReplaceAll(read(t, v.Source), "/etc/", root+"/etc/"))
		}
	}
	var files struct {
		Scrapes []struct {
			Static []struct{ Targets []string } `yaml:"static_configs"`
		} `yaml:"scrape_configs"`
		Datasources []struct{ URL string }
		Providers   []struct{ Options struct{ Path string } }
	}
	for _, file := range []string{"prometheus/prometheus.yml", "grafana/provisioning/datasources/holdfast.yaml", "grafana/provisioning/dashboards/holdfast.yaml"} {
		rig.Must(t, yaml.Unmarshal([]byte(read(t, root+"/etc/"+file)), &files))
	}
	if out := succeed(t, "promtool", "check", "config", root+"/etc/prometheus/prometheus.yml"); !strings.Contains(out, "rules found") {
		t.Errorf("no rules:\n%s", out)
	}

	source, err := url.Parse(files.Datasources[0].URL)
	rig.Must(t, err)
	var ports []string
	for name, s := range services {
		allowed := strings.Split(s.Environment["HOLDFAST_ADMIN__ALLOWED_HOSTS"], ",")
		if s.Image == "" && !slices.Contains(allowed, name) {
			t.Errorf("%s would refuse a scraper that calls it so", name)
		}
		for _, port := range s.Ports {
			if port.Target == 18830 || name == "prometheus" {
				ports = append(ports, fmt.Sprint(name, ":", port.Target))
			}
		}
	}
	slices.Sort(ports)
	if called := slices.Concat(files.Scrapes[0].Static[0].Targets, []string{source.Host}); !slices.Equal(called, ports) {
		t.Errorf("they call %q, and there are %q", called, ports)
	}
	for _, dashboard := range []string{files.Providers[0].Options.Path + "/holdfast.json", root + services["grafana"].Environment["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]} {
		_, err := os.Stat(dashboard)
		rig.Must(t, err)
	}
}
