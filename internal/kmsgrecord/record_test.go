package kmsgrecord

import (
	"strings"
	"testing"
)

var records = map[string]Record{
	"0,5,9,-;text\n SUBSYSTEM=pci\n":          {Sequence: 5, Micros: 9, Body: "text\n SUBSYSTEM=pci\n"},
	"6.12.9-amd64,14,5,9,c,caller=T1;a;b":     {Priority: 14, Sequence: 5, Micros: 9, Body: "a;b"},
	"4,5,9,-,caller=T1,ncfrag=22/40;the rest": {Priority: 4, Sequence: 5, Micros: 9, Offset: 22, Total: 40, Body: "the rest"},
}

var others = []string{
	"", ";", "text; more", "0,5,9;no flags", "0,5,9,-", "-1,5,9,-;x", "2048,5,9,-;x", "0,x,9,-;x", "0,5,9,- ;x",
	"0,5,9,-,ncfrag=40/40;x", "0,5,9,-,ncfrag=0;x", "0,5,9,-,ncfrag=0/99999;x",
}

func TestParse(t *testing.T) {
	for raw, want := range records {
		if got, ok := Parse(raw); !ok || got != want {
			t.Errorf("%q: got %+v", raw, got)
		}
		if allocations := testing.AllocsPerRun(10, func() { Parse(raw) }); allocations > 0 {
			t.Errorf("%q: %v allocations", raw, allocations)
		}
	}
	for _, raw := range others {
		if got, ok := Parse(raw); ok {
			t.Errorf("%q: got %+v", raw, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for raw := range records {
		f.Add(raw)
	}
	for _, raw := range others {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		record, ok := Parse(raw)
		if ok && (!strings.HasSuffix(raw, ";"+record.Body) || strings.Contains(record.Text(), "\n") || record.Offset > record.Total) {
			t.Errorf("%q: got %+v", raw, record)
		}
	})
}
