package ingest

import (
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const maxFactBytes, maxSamples, maxFileMounts = 128, 32, 3

// cleanFacts never refuses, since an exit is worth more than its details.
func cleanFacts(facts *epitaphv1.Facts) {
	if facts == nil {
		return
	}
	// These are the aggregator's own to find.
	facts.Obstacle = nil
	facts.Bystander = nil
	facts.UnhandledSignal = ""
	if hit := facts.GetLimit(); hit != nil {
		cleanTexts(&hit.Kind, &hit.Process, &hit.Subject, &hit.Needs, &hit.Has)
		cleanMounts(hit.GetMount())
	}
	if use := facts.GetMemory(); use != nil {
		cleanTexts(&use.Shape)
		use.EarlierImage = ""
		use.Samples = use.GetSamples()[:min(len(use.GetSamples()), maxSamples)]
		use.Files = use.GetFiles()[:min(len(use.GetFiles()), maxFileMounts)]
		cleanMounts(use.GetFiles()...)
	}
	if site := facts.GetCrash(); site != nil {
		cleanTexts(&site.File, &site.Symbol)
	}
	if fault := facts.GetNodeFault(); fault != nil {
		cleanTexts(&fault.Cause, &fault.Kind, &fault.Device, &fault.Tie)
	}
}

func cleanMounts(mounts ...*epitaphv1.Mount) {
	for _, mount := range mounts {
		if mount != nil {
			cleanTexts(&mount.Kind, &mount.Name)
		}
	}
}

func cleanTexts(texts ...*string) {
	for _, s := range texts {
		*s = text.Clean(*s, maxFactBytes)
	}
}

func cleanMemoryWarning(w *epitaphv1.MemoryWarning) bool { return identifier(w.GetContainer()) }
