package broker

import (
	"log/slog"

	"github.com/holdfast-mqtt/holdfast/internal/app/admin"
	"github.com/holdfast-mqtt/holdfast/internal/base/config"
	"github.com/holdfast-mqtt/holdfast/internal/mqtt/quota"
)

// fitLimits returns the limits for a process that may open so many files.
func fitLimits(limits config.Limits, files int, log *slog.Logger) (_ config.Limits, maxSockets int) {
	limits, maxSockets = fitToFiles(limits, files, log)
	// A socket takes its memory before its CONNECT can be refused.
	return limits, min(maxSockets, int(limits.MaxConnectionBytes/quota.ConnectionBytes)+spareSockets)
}

const (
	// reservedFiles are the descriptors that clients never get, so that storage
	// and the HTTP endpoint cannot run out.
	reservedFiles = 160 + admin.MaxConnections

	// spareSockets are for connections that have yet to send CONNECT, or are
	// being refused, while the broker is at limits.max_connections.
	spareSockets = 1024
)

// fitToFiles lowers the limit on connections to what the process can open.
func fitToFiles(limits config.Limits, files int, log *slog.Logger) (_ config.Limits, maxSockets int) {
	room := max(files-reservedFiles, 8)
	if fit := room - min(spareSockets, room/8); fit < limits.MaxConnections {
		log.Info("connections are capped by the limit on open files (ulimit -n)", "max_connections", fit, "open_files", files)
		limits.MaxConnections = fit
	}
	return limits, min(room, limits.MaxConnections+spareSockets)
}
