package receivers

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/notifier/internal/notice"
)

// Filter says what a receiver is told of. Its zero value passes all but the deaths that a free retry covers.
type Filter struct {
	requirements labels.Requirements
	freeRetries  bool
}

// Passes lets a Job's failure through whatever it asks of the fault, since that has none.
func (f Filter) Passes(n notice.Notice) bool {
	fields := labels.Set{"namespace": n.Namespace, "fault": n.Fault, "code": n.Code}
	for _, requirement := range f.requirements {
		if !requirement.Matches(fields) && (requirement.Key() != "fault" || n.Code != notice.JobFailed) {
			return false
		}
	}
	return f.freeRetries || !n.IgnoredByJob
}

// parseFilter takes a label selector, whose requirements may also stand on lines of their own. It refuses a value that nothing has.
func parseFilter(text string) (labels.Requirements, error) {
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, ", ")
	}
	requirements, err := labels.ParseToRequirements(strings.Join(lines, ","))
	if err != nil {
		return nil, errors.New("it is no selector")
	}
	known := map[string][]string{"namespace": nil, "fault": api.Faults, "code": codes()}
	for _, requirement := range requirements {
		values, isKey := known[requirement.Key()]
		if !isKey {
			return nil, errors.New("its keys are namespace, fault and code")
		}
		unknown := func(value string) bool { return !slices.Contains(values, value) }
		if values != nil && slices.ContainsFunc(requirement.ValuesUnsorted(), unknown) {
			return nil, fmt.Errorf("a %s is one of %s", requirement.Key(), strings.Join(values, ", "))
		}
	}
	return requirements, nil
}

func codes() []string {
	all := slices.Clone(notice.OwnCodes)
	for _, code := range api.ReasonCodes() {
		all = append(all, string(code))
	}
	return all
}
