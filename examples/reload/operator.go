package main

import (
	"context"
	_ "embed"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"
)

//go:embed steady.yaml
var original string

// edits are what an operator makes of the file, in turn. One has a slip.
var edits = []string{
	strings.Replace(original, "30,000/min", "2400/min", 1),
	strings.Replace(original, "30,000/min", "6000", 1),
	strings.NewReplacer("timeout: 30s", "timeout: 20s", "concurrency: 40", "concurrency: 50").Replace(original),
}

// playOperator writes a settings file in dir, and edits it every few seconds until ctx ends.
func playOperator(ctx context.Context, dir string) (file string, err error) {
	file = filepath.Join(dir, "steady.yaml")
	if err := save(file, original); err != nil {
		return "", err
	}
	go func() {
		for i := 0; ; i++ {
			select {
			case <-time.After(2400 * time.Millisecond):
				if err := save(file, edits[i%len(edits)]); err != nil && ctx.Err() == nil {
					log.Print(err)
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return file, nil
}

// save renames a new file into place, so that a reload never reads half of one.
func save(file, content string) error {
	if err := os.WriteFile(file+".new", []byte(content), 0o600); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}
