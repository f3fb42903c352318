package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

// since is the value of --since. Its zero is the beginning of time.
type since struct{ time.Time }

func (s *since) String() string { return onlyIf(!s.IsZero(), s.Format(time.RFC3339)) }
func (s *since) Type() string   { return "time" }

func (s *since) Set(value string) error {
	if number, inDays := strings.CutSuffix(value, "d"); inDays {
		if days, err := strconv.ParseUint(number, 10, 12); err == nil {
			value = fmt.Sprint(24*days, "h")
		}
	}
	if ago, err := time.ParseDuration(value); err == nil && ago > 0 {
		s.Time = time.Now().Add(-ago)
		return nil
	}
	at, err := time.Parse(time.RFC3339, value)
	if err != nil {
		return fmt.Errorf("want a time ago, such as 90m or 2d, or a time such as %s", time.Now().UTC().Format(time.RFC3339))
	}
	s.Time = at
	return nil
}

func addSince(command *cobra.Command, to *since, usage string) {
	command.Flags().Var(to, "since", usage+": 90m, 2d, or a time in RFC 3339")
}

// codes is the value of --code.
type codes []string

func (c *codes) String() string { return strings.Join(*c, ",") }
func (c *codes) Type() string   { return "codes" }

func knownCodes() []string {
	return distinct(api.ReasonCodes(), func(code api.ReasonCode) string { return string(code) })
}

func (c *codes) Set(value string) error {
	known := knownCodes()
	for code := range strings.SplitSeq(value, ",") {
		i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, code) })
		if i < 0 {
			return fmt.Errorf("want any of %s", strings.Join(known, ", "))
		}
		*c = append(*c, known[i])
	}
	return nil
}

func addCodes(command *cobra.Command, to *codes) {
	command.Flags().Var(to, "code", "only these reason codes")
	completeFlag(command, "code", choices(knownCodes()...))
}
