package main

import (
	"fmt"
	"testing"
)

// An empty file system, which only the client sees, stands for the mount point that is left while storage is mounted again.
func TestATrainingOutlivesTheLoginNodesLossOfItsStorage(t *testing.T) {
	r := onSharedCluster(t)
	r.mustBePossible("root, for a mount of its own", "unshare", "--mount", "mount", "-t", "tmpfs", "none", r.dir)
	call := r.spawn("unshare", "--mount", "--propagation", "private", "kaldiq", "exp/train.log", r.gate(), "1")
	r.awaitFiles("at.1")
	inside := []string{"nsenter", "-m", "-t", fmt.Sprint(call.process.Process.Pid)}
	r.spawn(append(inside, "mount", "-t", "tmpfs", "none", r.dir+"/exp")...).want(0)
	call.hear("cannot be reached; still waiting")
	r.write("open", "")
	r.await("the job to end", func() bool { return len(r.liveJobs()) == 0 })
	r.spawn(append(inside, "umount", r.dir+"/exp")...).want(0)
	call.want(0, `\A.*\n\z`)
	r.wantLog("exp/train.log", 0)
}
