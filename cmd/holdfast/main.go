// Command holdfast is an MQTT broker, with clients to publish, subscribe and
// measure. Run "holdfast --help" for its commands.
package main

import (
	"os"

	"github.com/holdfast-mqtt/holdfast/internal/app/cli"
)

func main() {
	os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
