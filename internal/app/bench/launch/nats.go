package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// natsSettings lift the limit of 1,000 consumers, of which a subscription takes one.
// All else is at its default: no TLS or compression between the servers, a sync every
// two minutes, and 1,024 messages in flight to a subscriber, which is more than a
// scenario uses. Consumers take the replicas of their stream.
const natsSettings = `server_name: %s
listen: "127.0.0.1:-1"
jetstream { store_dir: %q, limits { default_max_consumers: -1 } }
mqtt { listen: %q, %s }
%s
`

// natsAlone gives a server a minute to make or remove a consumer, which on one core can
// take over 5 s. A cluster would spend that on any request made before it had a leader.
const natsAlone = "stream_replicas: 1, js_api_timeout: 60s"

// NATS runs the nats-server on PATH with its MQTT listener, which needs JetStream.
func NATS() Recipe { return nats("single", natsAlone, "") }

// NATSTLS is NATS with TLS on that listener.
func NATSTLS(certFile, keyFile string) Recipe {
	return nats("single", fmt.Sprintf("%s, tls { cert_file: %q, key_file: %q }", natsAlone, certFile, keyFile), "")
}

func nats(name, mqtt, more string) Recipe {
	return func(dir, address string) ([]string, error) {
		binary, err := exec.LookPath("nats-server")
		if err != nil {
			return nil, errors.New("nats-server is not on PATH; run make nats, and add .tools/bin")
		}
		path, text := filepath.Join(dir, "nats.conf"), fmt.Sprintf(natsSettings, name, filepath.Join(dir, DataDir), address, mqtt, more)
		return []string{binary, "-c", path}, os.WriteFile(path, []byte(text), 0o600)
	}
}

// NATSCluster is NATS with a replica of each MQTT stream on every node.
func NATSCluster() ClusterRecipe {
	node := func(p Place) Recipe {
		routes := `"nats://` + strings.Join(p.Peers, `", "nats://`) + `"`
		return nats(p.name(), fmt.Sprint("stream_replicas: ", len(p.Peers)),
			fmt.Sprintf("http: %q\ncluster { name: bench, listen: %q, routes: [%s] }", p.API, p.Peers[p.Index], routes))
	}
	return ClusterRecipe{node, func(ctx context.Context, api string) error {
		return getJSON(ctx, api, "/healthz", "", new(struct{}))
	}}
}

// NATSReplicates asks each node of a [NATSCluster] whether it holds a replica, in
// files, of every MQTT stream and of that many consumers of messages.
func (c *Cluster) NATSReplicates(ctx context.Context, consumers int) error {
	for _, api := range c.APIs {
		var jsz struct {
			Accounts []struct {
				Streams []struct {
					Name   string
					Config struct {
						Storage  string
						Replicas int `json:"num_replicas"`
					}
					Consumers []struct {
						Config struct {
							InMemory bool `json:"mem_storage"`
						}
						Cluster struct{ Leader string }
					} `json:"consumer_detail"`
				} `json:"stream_detail"`
			} `json:"account_details"`
		}
		if err := getJSON(ctx, api, "/jsz?accounts=true&streams=true&consumers=true&config=true", "", &jsz); err != nil {
			return err
		}
		held := 0
		for _, account := range jsz.Accounts {
			for _, s := range account.Streams {
				if s.Config.Storage != "file" || s.Config.Replicas != len(c.Nodes) {
					return fmt.Errorf("stream %s has %d replicas, and its storage is %q", s.Name, s.Config.Replicas, s.Config.Storage)
				}
				for _, consumer := range s.Consumers {
					if s.Name == "$MQTT_msgs" && !consumer.Config.InMemory && consumer.Cluster.Leader != "" {
						held++
					}
				}
			}
		}
		if held < consumers {
			return fmt.Errorf("the server at %s holds %d of %d consumers", api, held, consumers)
		}
	}
	return nil
}
