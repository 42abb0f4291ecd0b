package rig

// Command runs one of the commands that call a running broker, like "status",
// against this one. It must succeed, and its output is returned.
func (b *Broker) Command(args ...string) string {
	b.t.Helper()
	return b.Offline(append(args, "--admin", b.admin)...)
}

// Offline is Command for those that work on the data directory alone.
func (b *Broker) Offline(args ...string) string {
	b.t.Helper()
	path, err := binary()
	Must(b.t, err)
	argv := append([]string{path}, args...)
	return Run(b.t, append(argv, "--data-dir", b.DataDir)...).Succeed()
}
