package facts

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

var (
	jvmSize    = regexp.MustCompile(`(?:-Xmx|-XX:MaxHeapSize=)(\d{1,13})([kKmMgG]?)\b`)
	jvmPercent = regexp.MustCompile(`-XX:MaxRAMPercentage=(\d{1,3})\b`)
	nodeSize   = regexp.MustCompile(`--max[-_]old[-_]space[-_]size[= ](\d{1,7})\b`)
)

// heapSetting finds the size that a container's command or environment gives a heap, or returns nil. As in the runtimes,
// the command counts over the environment, a later flag over an earlier one, and a size over a percentage.
func heapSetting(command, environment []string) *epitaphv1.Heap {
	settings := strings.Join(slices.Concat(environment, command), " ")
	last := func(flag *regexp.Regexp) (number int64, unit string) {
		for _, match := range flag.FindAllStringSubmatch(settings, -1) {
			number, _ = strconv.ParseInt(match[1], 10, 64) // the pattern bounds it
			unit = strings.ToLower(strings.Join(match[2:], ""))
		}
		return number, unit
	}
	if size, unit := last(jvmSize); size > 0 {
		return &epitaphv1.Heap{Runtime: api.RuntimeJVM, MaxBytes: size << map[string]int{"k": 10, "m": 20, "g": 30}[unit]}
	}
	if percent, _ := last(jvmPercent); percent > 0 {
		return &epitaphv1.Heap{Runtime: api.RuntimeJVM, MaxPercent: percent}
	}
	if mib, _ := last(nodeSize); mib > 0 {
		return &epitaphv1.Heap{Runtime: api.RuntimeNode, MaxBytes: mib << 20}
	}
	return nil
}
