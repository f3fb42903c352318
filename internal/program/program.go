// Package program holds what the daemons do alike: flags, logging, signals, exit codes and HTTP ports.
package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"epitaph.dev/epitaph/internal/version"
)

// Main parses the command line, checks it with validate, and calls run until a signal ends it.
// It exits with 2 for a wrong command line and 1 for a failure.
func Main(flags *pflag.FlagSet, validate func() error, run func(context.Context) error) {
	level := slog.LevelInfo
	flags.TextVar(&level, "log-level", level, "debug, info, warn or error")
	versionOnly := flags.Bool("version", false, "print the version")
	err := cmp.Or(parse(flags, os.Args[1:], validate), followMemoryLimit())
	if *versionOnly {
		fmt.Println(flags.Name(), version.String())
		return
	}
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\nSee '%[1]s --help'.\n", flags.Name(), err)
		os.Exit(2)
	}

	logger := slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	slog.SetDefault(logger)
	klog.SetSlogLogger(logger)
	slog.Info("starting", "version", version.String())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx)
	signalled := ctx.Err() != nil
	stop()
	if err != nil && (!signalled || !errors.Is(err, context.Canceled)) {
		slog.Error("stopping", "error", err)
		os.Exit(1)
	}
}

func parse(flags *pflag.FlagSet, args []string, validate func() error) error {
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	return validate()
}

// RunAll runs the parts side by side. The first error stops the others.
func RunAll(ctx context.Context, parts ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, part := range parts {
		group.Go(func() error { return part(ctx) })
	}
	return group.Wait()
}

// Cluster loads the kubeconfig file, or with an empty name the pod's own credentials.
func Cluster(kubeconfig string) (*rest.Config, error) {
	config, err := loadConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.UserAgent = version.UserAgent(filepath.Base(os.Args[0]))
	return config, nil
}

func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig == "" {
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("--kubeconfig is needed outside a pod: %w", err)
		}
		// HTTPS_PROXY is for what lies outside the cluster, and NO_PROXY seldom has the API server's address.
		config.Proxy = http.ProxyURL(nil)
		return config, nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	return config, nil
}
