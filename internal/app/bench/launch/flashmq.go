package launch

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
)

// flashMQSettings give it one worker, since it is measured on one core and would
// start one for each that the machine has. They raise as far as they go the limits
// past which it drops messages. It has no directory to save its state in.
const flashMQSettings = `thread_count 1
allow_anonymous true
log_level warning
max_qos_msg_pending_per_client 65535
max_qos_bytes_pending_per_client 2147483647
client_max_write_buffer_size 1073741824
listen {
  protocol mqtt
  inet_protocol ip4
  inet4_bind_address %s
  port %s
  tcp_nodelay true
  %s
}
`

// FlashMQ runs the flashmq on PATH.
func FlashMQ() Recipe { return flashMQ("") }

// FlashMQTLS is FlashMQ with TLS on its listener.
func FlashMQTLS(certFile, keyFile string) Recipe {
	return flashMQ(fmt.Sprintf("fullchain %q\n  privkey %q", certFile, keyFile))
}

func flashMQ(listener string) Recipe {
	return func(dir, address string) ([]string, error) {
		binary, err := exec.LookPath("flashmq")
		if err != nil {
			return nil, errors.New("flashmq is not on PATH; install it as its makers describe")
		}
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		path, text := filepath.Join(dir, "flashmq.conf"), fmt.Sprintf(flashMQSettings, host, port, listener)
		// It keeps a lock file in its home directory.
		return []string{"env", "HOME=" + dir, binary, "--config-file", path}, os.WriteFile(path, []byte(text), 0o600)
	}
}
