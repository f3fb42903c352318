//go:build lab

package lab

import (
	"strconv"
	"strings"
	"testing"
)

func scrape(address, prefix string) (map[string]float64, error) {
	body, err := Try(nil, "curl", "-fsS", "--max-time", "30", "http://"+address+"/metrics")
	if err != nil {
		return nil, err
	}
	values := map[string]float64{}
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, prefix) {
			continue
		}
		i := strings.LastIndex(line, " ")
		values[line[:i]], err = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
		if err != nil {
			return nil, err
		}
	}
	return values, Unless(len(values) > 0, "%s has no series %s", address, prefix)
}

// Metrics returns the value of each series that begins with a text. It fails the test where there is none to be had.
func Metrics(t *testing.T, address, prefix string) (values map[string]float64) {
	t.Helper()
	Eventually(t, func() (err error) {
		values, err = scrape(address, prefix)
		return err
	})
	return values
}

// Metric returns the value of one series, and fails the test where there is none.
func Metric(t *testing.T, address, series string) float64 {
	t.Helper()
	value, found := Metrics(t, address, series)[series]
	if !found {
		t.Fatalf("%s has no series %s", address, series)
	}
	return value
}

// AwaitMetric waits until a series exists, and reaches a value.
func AwaitMetric(t *testing.T, address, series string, atLeast float64) {
	t.Helper()
	Eventually(t, func() error {
		values, err := scrape(address, series)
		if err != nil {
			return err
		}
		value, found := values[series]
		return Unless(found && value >= atLeast, "%s is %v, want %v", series, values, atLeast)
	})
}
