package spool

import (
	"compress/gzip"
	"io"
	"os"
	"testing"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/internal/sources"
)

// Each file is a spool as that release wrote it, with one entry of every kind that it knew, and every field set.
func TestTheSpoolOfEachReleaseOpensWhole(t *testing.T) {
	for release, entries := range map[string]int{"c815223": 12, "377a3b1": 14} {
		file, err := os.Open("testdata/" + release + ".gz")
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		unpacked, err := gzip.NewReader(file)
		if err != nil {
			t.Fatal(err)
		}
		content, err := io.ReadAll(unpacked)
		if err != nil {
			t.Fatal(err)
		}
		_, s, status := openContent(t, content)
		if held, lost := s.Counts(); status.State != sources.OK || held != entries || lost != 0 {
			t.Errorf("%s: got %+v, with %d entries and %d lost", release, status, held, lost)
		}
		for _, entry := range s.After(0) {
			encoded, _ := proto.Marshal(entry)
			known := entry.ProtoReflect().New().Interface()
			if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, known); err != nil || !proto.Equal(known, entry) {
				t.Errorf("%s: some of %v is no longer known", release, entry)
			}
		}
	}
}
