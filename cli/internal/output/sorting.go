package output

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
)

// AddSortBy adds the flag --sort-by.
func AddSortBy(command *cobra.Command, to *string, example string) {
	command.Flags().StringVar(to, "sort-by", "", "sort by a path in an item's JSON, such as "+example)
}

// SortBy sorts in rising order, as kubectl does. An empty template keeps the order.
func SortBy[T any](all []T, template string) error {
	if template == "" {
		return nil
	}
	path, err := parsePath(template)
	if err != nil {
		return fmt.Errorf("--sort-by: %w", err)
	}
	type keyed struct {
		item T
		key  string
	}
	sorted := make([]keyed, len(all))
	for i, item := range all {
		decoded, err := asJSON(item)
		if err != nil {
			return err
		}
		found, err := find(path, decoded)
		if err != nil {
			return fmt.Errorf("--sort-by: %w", err)
		}
		sorted[i].item = item
		if len(found) > 0 {
			sorted[i].key = fmt.Sprint(found[0])
		}
	}
	if len(all) > 0 && !slices.ContainsFunc(sorted, func(k keyed) bool { return k.key != "" }) {
		return fmt.Errorf("--sort-by: no item has %s; see the fields with -o yaml", template)
	}
	slices.SortStableFunc(sorted, func(a, b keyed) int { return compareKeys(a.key, b.key) })
	for i := range sorted {
		all[i] = sorted[i].item
	}
	return nil
}

// compareKeys goes by value for numbers and quantities.
func compareKeys(a, b string) int {
	first, firstErr := resource.ParseQuantity(a)
	second, secondErr := resource.ParseQuantity(b)
	if firstErr == nil && secondErr == nil {
		return first.Cmp(second)
	}
	return cmp.Compare(a, b)
}
