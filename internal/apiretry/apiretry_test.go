package apiretry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/retry"
)

func TestOnlySuccessIsNil(t *testing.T) {
	conflict := apierrors.NewConflict(schema.GroupResource{}, "node", errors.New("changed"))
	for name, answers := range map[string][]error{
		"success":                    {nil},
		"success after a conflict":   {conflict, nil},
		"a timeout":                  {context.DeadlineExceeded},
		"cancelled after a conflict": {conflict, context.Canceled},
		"only conflicts":             slices.Repeat([]error{conflict}, retry.DefaultRetry.Steps),
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			err := OnConflict(func() error {
				tries++
				return answers[tries-1]
			})
			if tries != len(answers) || !errors.Is(err, answers[tries-1]) {
				t.Errorf("%s: got %v after %d tries", name, err, tries)
			}
		})
	}
}
