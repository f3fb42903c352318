package output

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
)

// Age is as in kubectl's column AGE.
func Age(t time.Time) string { return duration.HumanDuration(max(time.Since(t), 0)) }

// Plural is a count with its noun, such as "2 pods".
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// JoinFirst joins at most so many names, and says how many more there are.
func JoinFirst(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// OnlyIf returns the text if the condition holds, and otherwise "".
func OnlyIf(condition bool, s string) string {
	if condition {
		return s
	}
	return ""
}

// GroupBy puts the largest group first, and otherwise keeps the order.
func GroupBy[T any, K comparable](all []T, key func(T) K) (groups [][]T) {
	index := map[K]int{}
	for _, item := range all {
		k := key(item)
		if _, seen := index[k]; !seen {
			index[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	slices.SortStableFunc(groups, func(a, b []T) int { return cmp.Compare(len(b), len(a)) })
	return groups
}

// Distinct lists one field of some items, without repeats.
func Distinct[T any](all []T, field func(T) string) (values []string) {
	for _, group := range GroupBy(all, field) {
		values = append(values, field(group[0]))
	}
	return values
}
