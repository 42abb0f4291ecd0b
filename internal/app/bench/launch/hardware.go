package launch

import (
	"fmt"
	"os"
	"runtime"
	"strings"
)

// Hardware describes this machine, for a report. It knows only Linux.
func Hardware() string {
	field := func(path, prefix string) string {
		text, _ := os.ReadFile(path)
		for line := range strings.Lines(string(text)) {
			if rest, ok := strings.CutPrefix(line, prefix); ok {
				return strings.Trim(rest, ":\t \n")
			}
		}
		return "unknown"
	}
	var kib float64
	_, _ = fmt.Sscan(field("/proc/meminfo", "MemTotal"), &kib)
	return fmt.Sprintf("Processor: %s, %d cores; %.1f GiB of memory; Linux %s on %s",
		field("/proc/cpuinfo", "model name"), runtime.NumCPU(), kib/(1<<20), field("/proc/sys/kernel/osrelease", ""), runtime.GOARCH)
}
