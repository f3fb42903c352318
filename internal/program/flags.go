package program

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"epitaph.dev/epitaph/internal/wire"
)

// Checked is a string flag that refuses what check refuses. pflag's message then names the flag.
func Checked(flags *pflag.FlagSet, to *string, name, value, usage string, check func(string) error) {
	*to = value
	flags.Var(checked{to, check}, name, usage)
}

type checked struct {
	to    *string
	check func(string) error
}

func (c checked) String() string { return *c.to }
func (c checked) Type() string   { return "string" }

func (c checked) Set(value string) error {
	if err := c.check(value); err != nil {
		return err
	}
	*c.to = value
	return nil
}

// ServiceFlag adds --service. Its default comes from the environment, where the manifests put it.
func ServiceFlag(flags *pflag.FlagSet, to *wire.Names) {
	*to, _ = wire.NamesOf(os.Getenv("EPITAPH_SERVICE"))
	flags.Func("service", "the name of the aggregator's Service, where the manifests' names have a prefix", func(value string) error {
		names, ok := wire.NamesOf(value)
		*to = names
		if !ok {
			return errors.New("it must contain " + wire.Service)
		}
		return ObjectName(value)
	})
}

// ListenAddress accepts "IP:PORT", "localhost:PORT" and ":PORT".
func ListenAddress(value string) error {
	host, port, err := net.SplitHostPort(value)
	if err != nil {
		return errors.New("want IP:PORT or :PORT")
	}
	if _, err := netip.ParseAddr(host); err != nil && host != "" && host != "localhost" {
		return errors.New("the host must be an IP address, localhost or empty")
	}
	return Port(port)
}

// IPAddress accepts an IP address.
func IPAddress(value string) error {
	_, err := netip.ParseAddr(value)
	return err
}

// Port accepts a port number.
func Port(value string) error {
	if port, err := strconv.ParseUint(value, 10, 16); err != nil || port == 0 {
		return errors.New("the port must be a number from 1 to 65535")
	}
	return nil
}

// AbsolutePath accepts a path from the root.
func AbsolutePath(value string) error {
	if !filepath.IsAbs(value) {
		return errors.New("want an absolute path")
	}
	return nil
}

// ObjectName accepts the name of a Kubernetes object.
func ObjectName(value string) error {
	if problems := validation.IsDNS1123Subdomain(value); len(problems) > 0 {
		return errors.New(strings.Join(problems, "; "))
	}
	return nil
}

// OneOf checks for one of several words.
func OneOf(allowed ...string) func(string) error {
	return func(value string) error {
		if !slices.Contains(allowed, value) {
			return fmt.Errorf("want one of %s", strings.Join(allowed, ", "))
		}
		return nil
	}
}
