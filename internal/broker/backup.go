package broker

import (
	"context"
	"fmt"
	"io"

	"github.com/holdfast-mqtt/holdfast/internal/backup"
	"github.com/holdfast-mqtt/holdfast/internal/inspect"
)

// Backup implements [inspect.Broker]. The log does not shrink until it returns.
func (b *Broker) Backup(ctx context.Context, w io.Writer, size func(int64)) error {
	if b.local == nil {
		return fmt.Errorf("%w: persistence is off, so there is nothing to back up; set persistence.enabled", inspect.ErrInvalid)
	}
	// A message is committed before it is acknowledged, so this covers them all.
	if err := b.local.Checkpoint(); err != nil {
		return err
	}
	image, err := b.disk.Image()
	if err != nil {
		return err
	}
	defer image.Close()
	size(image.Size)
	return backup.Write(ctx, w, image)
}
