package launch

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// DataDir is where, under [Broker.Dir], Holdfast keeps its data.
const DataDir = "data"

// Holdfast runs that binary with its default settings, and any further arguments.
func Holdfast(binary string, args ...string) Recipe {
	return func(dir, address string) ([]string, error) {
		admin := address
		for admin == address {
			var err error
			if admin, err = freeAddress(); err != nil {
				return nil, err
			}
		}
		return append(serve(binary, dir, address, admin), args...), nil
	}
}

// HoldfastTLS is Holdfast with TLS on its listener.
func HoldfastTLS(binary, certFile, keyFile string, args ...string) Recipe {
	return func(dir, address string) ([]string, error) {
		argv, err := Holdfast(binary, args...)(dir, address)
		if err != nil {
			return nil, err
		}
		path, flag := filepath.Join(dir, "holdfast.yaml"), slices.Index(argv, "--listen")
		argv[flag], argv[flag+1] = "--config", path
		text := fmt.Sprintf("listeners: [{address: %q, protocol: tls, cert_file: %q, key_file: %q}]", address, certFile, keyFile)
		return argv, os.WriteFile(path, []byte(text), 0o600)
	}
}

// Set returns the arguments that give Holdfast those KEY=VALUE settings.
func Set(settings ...string) (args []string) {
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	return args
}

func serve(binary, dir, address, admin string) []string {
	return []string{binary, "serve", "--data-dir", filepath.Join(dir, DataDir), "--listen", address, "--admin-listen", admin}
}

// mosquittoSettings lift the limits that would throttle a scenario or drop its
// messages. Persistence stays off, which is the default and the fastest.
const mosquittoSettings = `listener %s %s
allow_anonymous true
set_tcp_nodelay true
max_queued_messages 0
max_inflight_messages 0
connection_messages false
`

// Mosquitto runs the mosquitto on PATH, with any further lines of configuration.
func Mosquitto(lines ...string) Recipe {
	return func(dir, address string) ([]string, error) {
		binary, err := exec.LookPath("mosquitto")
		if err != nil {
			return nil, errors.New("mosquitto is not on PATH; install it from Debian or conda-forge, and add its sbin directory")
		}
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		path := filepath.Join(dir, "mosquitto.conf")
		text := fmt.Sprintf(mosquittoSettings, port, host) + strings.Join(lines, "\n") + "\n"
		return []string{binary, "-c", path}, os.WriteFile(path, []byte(text), 0o600)
	}
}

// MosquittoTLS is Mosquitto with TLS on its listener, and the cipher that Go prefers.
func MosquittoTLS(certFile, keyFile string, lines ...string) Recipe {
	// Started by root, it would otherwise become a user who cannot read the key.
	return Mosquitto(append(lines, "user root", "certfile "+certFile, "keyfile "+keyFile, "ciphers_tls1.3 TLS_AES_128_GCM_SHA256")...)
}

// Pinned confines a broker to one core.
func Pinned(cpu int, recipe Recipe) Recipe {
	return func(dir, address string) ([]string, error) {
		argv, err := recipe(dir, address)
		return OnCPU(cpu, argv...), err
	}
}

// OnCPU returns a command line that runs argv on one core. The process id is
// that of argv, since taskset replaces itself.
func OnCPU(cpu int, argv ...string) []string {
	return append([]string{"taskset", "-c", strconv.Itoa(cpu)}, argv...)
}
