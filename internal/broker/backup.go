package broker

import (
	"context"
	"errors"
	"io"
)

// Backup implements [inspect.Broker].
func (b *Broker) Backup(context.Context, io.Writer, func(int64)) error { return errors.ErrUnsupported }
