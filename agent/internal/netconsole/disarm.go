package netconsole

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"epitaph.dev/epitaph/internal/wire"
)

// targetOf names a Manager's nth target, from 0: "epitaph", "epitaph-2" and so on.
func targetOf(name string, n int) target {
	numbered := fmt.Sprint(targets, "/", name, "-", n+1)
	return target(strings.TrimSuffix(numbered, "-1"))
}

// Disarm removes the targets of the Manager with that name, and their secrets. It loads no module.
func Disarm(name string) error {
	if !exists("/sys/module/netconsole") {
		return nil
	}
	err := mountConfigFS()
	for n := range wire.MaxAggregators {
		t := targetOf(name, n)
		for _, folder := range []string{filepath.Dir(t.file(secretFile)), string(t)} {
			if exists(folder) {
				err = errors.Join(err, os.Remove(folder))
			}
		}
	}
	return err
}
