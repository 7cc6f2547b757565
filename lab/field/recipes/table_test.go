package recipes

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"k8s.io/klog/v2"

	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/lab/field/internal/realtime"
)

var subjects = []subject{
	s3Uploads, s3Downloads, dynamoDB, clientGo, prometheusAPI, elasticsearchAddress, elasticsearchNodes, genqlient, connectGo,
	slackGo, googleAPI, openAIGo, anthropicGo, googleGenAI, goOpenAI, stripeGo, goGitHub,
}

// TestMain hides the developer's own credentials and settings from the SDKs, and keeps them from
// looking for a cloud's metadata server.
func TestMain(m *testing.M) {
	for _, setting := range os.Environ() {
		name, _, _ := strings.Cut(setting, "=")
		if vendor, _, _ := strings.Cut(name, "_"); slices.Contains(vendors, vendor) {
			_ = os.Unsetenv(name)
		}
	}
	noMetadata := httptest.NewServer(http.NotFoundHandler())
	defer noMetadata.Close()
	_ = os.Setenv("GCE_METADATA_HOST", noMetadata.Listener.Addr().String())
	_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	klog.LogToStderr(false)
	klog.SetOutput(io.Discard)
	log.SetOutput(io.Discard) // the transfer manager logs failed uploads
	m.Run()
}

var vendors = []string{"AWS", "GOOGLE", "GCE", "GEMINI", "OPENAI", "AZURE", "ANTHROPIC", "STRIPE", "GITHUB", "ELASTICSEARCH"}

func TestFigureSDKs(t *testing.T) {
	rows := make([][]string, len(subjects))
	var running sync.WaitGroup
	turns := make(chan struct{}, 4) // the rows mostly sleep, so more of them run at once than there are cores
	// The real servers start last, so that they do not starve the other rows of CPU.
	for i, s := range slices.Backward(subjects) {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			t.Run(s.name, func(t *testing.T) {
				realtime.Check(t, func() error {
					all := s.run(t)
					rows[i] = s.row(t, all)
					return s.check(t, all)
				})
			})
		})
	}
	running.Wait()
	if !slices.ContainsFunc(rows, func(row []string) bool { return row == nil }) {
		figure.Table(t, "sdks", slices.Insert(rows, 0, []string{
			"SDK", "Server", "Lines", throttling.String(), serverErrors.String(), lostReplies.String(), restart.String(),
			"Mean, its retries on", "Mean, its retries off",
		}))
	}
}

// chance is how far a share under throttling or a restart may differ between two runs of one client.
const chance = 0.1

func (s subject) check(t *testing.T, all results) error {
	var misses []error
	for _, v := range s.variants() {
		for f := range faultCount {
			t.Logf("%v, %v: %v", v, f, &all[v][f])
		}
	}
	notWorse := func(alone, with variant) {
		for f := range faultCount {
			least := all[alone][f].share()
			if f == throttling || f == restart {
				least -= chance
			}
			if all[with][f].share() < least {
				misses = append(misses, fmt.Errorf("%v: %v is worse than %v", f, with, alone))
			}
		}
	}
	shipped, recipe := variant{false, s.shipsRetrying}, variant{true, s.recipeRetries}
	notWorse(shipped, recipe)
	notWorse(variant{false, s.recipeRetries}, recipe)
	for _, f := range []fault{serverErrors, lostReplies} {
		if all[recipe][f].share() < 1 {
			misses = append(misses, fmt.Errorf("%v: the recipe lost calls", f))
		}
	}
	if all[recipe][throttling].share() < 1-chance {
		misses = append(misses, errors.New("the recipe lost calls to throttling"))
	}
	// net/http itself resends a GET whose reply was lost, and a starved machine may stay under a front's quota.
	felt := []fault{serverErrors, restart}
	if s.refuse == nil || figure.Wanted() {
		felt = append(felt, throttling)
	}
	for _, f := range felt {
		if all[variant{}][f].share() == 1 {
			misses = append(misses, fmt.Errorf("%v: the fault did not reach the SDK", f))
		}
	}
	return errors.Join(misses...)
}

func (s subject) row(t *testing.T, all results) []string {
	percents := func(alone, with float64) string { return fmt.Sprintf("%.0f → %.0f", 100*alone, 100*with) }
	row := []string{fmt.Sprintf("[%s](recipes/%s.md)", s.name, s.page), s.server, strconv.Itoa(linesOf(t, s.recipe))}
	for f := range faultCount {
		row = append(row, percents(all[variant{false, s.shipsRetrying}][f].share(), all[variant{true, s.recipeRetries}][f].share()))
	}
	for _, on := range []bool{true, false} {
		cell := "It has none"
		if s.hasRetries || !on {
			cell = percents(mean(all[variant{false, on}]), mean(all[variant{true, on}]))
		}
		if s.hasRetries && on == s.recipeRetries {
			cell = "**" + cell + "**"
		}
		row = append(row, cell)
	}
	return row
}

func mean(counts *[faultCount]tally) (share float64) {
	for f := range faultCount {
		share += counts[f].share() / float64(faultCount)
	}
	return share
}

// linesOf counts the lines in the body of a recipe's function.
func linesOf(t *testing.T, function string) int {
	here, _ := filepath.Glob("*.go")
	light, _ := filepath.Glob("../../sdks/*.go")
	positions := token.NewFileSet()
	for _, path := range append(here, light...) {
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		must(t, err)
		for _, declaration := range file.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok && f.Name.Name == function {
				return positions.Position(f.Body.Rbrace).Line - positions.Position(f.Body.Lbrace).Line - 1
			}
		}
	}
	t.Fatalf("there is no function %s", function)
	return 0
}
