// Runs govmomi's vCenter simulator at the address in its one argument, with four machines.
//
// The first has the UUID below, and its disk has 1 GiB. The user volgrow has the password in ./password.
// A POST to /stage/NAME does what an administrator would, and any request to /stage/ answers with the disk's size in KiB.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/vim25/types"
)

func diskOf(vm *simulator.VirtualMachine) (*types.VirtualDisk, *types.VirtualDiskFlatVer2BackingInfo) {
	for _, device := range vm.Config.Hardware.Device {
		if disk, ok := device.(*types.VirtualDisk); ok {
			return disk, disk.Backing.(*types.VirtualDiskFlatVer2BackingInfo)
		}
	}
	panic("the machine has no disk")
}

func main() {
	model := simulator.VPX()
	if err := model.Create(); err != nil {
		log.Fatal(err)
	}
	machines := simulator.Map.All("VirtualMachine")
	own, other := machines[0].(*simulator.VirtualMachine), machines[1].(*simulator.VirtualMachine)
	own.Config.Uuid = "42130a0b-0c0d-0e0f-1011-121314151617"
	own.AvailableField = []types.CustomFieldDef{{Key: 7, Name: "volgrow-enlarge"}}
	disk, backing := diskOf(own)
	backing.Uuid = "6000C29a-1111-4222-8333-444455556666"
	disk.CapacityInKB, disk.CapacityInBytes = 1<<20, 1<<30
	simulator.Map.Get(*backing.Datastore).(*simulator.Datastore).Summary.FreeSpace = 1 << 40
	othersFiles, othersUuid := other.LayoutEx.File, other.Config.Uuid

	stage := func(reply http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		isOn := string(body) == "true"
		disk, backing := diskOf(own)
		switch strings.TrimPrefix(request.URL.Path, "/stage/") {
		case "tag":
			own.CustomValue = []types.BaseCustomFieldValue{&types.CustomFieldStringValue{CustomFieldValue: types.CustomFieldValue{Key: 7}, Value: string(body)}}
		case "multi-writer":
			backing.Sharing = map[bool]string{true: "sharingMultiWriter", false: "sharingNone"}[isOn]
		case "shared":
			other.LayoutEx.File = othersFiles
			if isOn {
				other.LayoutEx.File = append([]types.VirtualMachineFileLayoutExFileInfo{{Name: backing.FileName}}, othersFiles...)
			}
		case "replica":
			other.Config.Uuid, other.Runtime.PowerState = own.Config.Uuid, "poweredOff"
		case "eager":
			backing.EagerlyScrub = &isOn
		case "clone":
			other.Config.Uuid = map[bool]string{true: own.Config.Uuid, false: othersUuid}[isOn]
		case "first-class":
			disk.VDiskId = map[bool]*types.ID{true: {Id: "one"}}[isOn]
		case "snapshot":
			own.Snapshot = nil
			if isOn {
				own.Snapshot = &types.VirtualMachineSnapshotInfo{RootSnapshotList: []types.VirtualMachineSnapshotTree{{Name: "backup"}}}
			}
		case "size":
			fmt.Sscan(string(body), &disk.CapacityInKB)
			disk.CapacityInBytes = disk.CapacityInKB << 10
		case "version":
			own.Config.ChangeVersion = string(body)
		}
		fmt.Fprint(reply, disk.CapacityInKB)
	}

	password, err := os.ReadFile("password")
	if err != nil {
		log.Fatal(err)
	}
	model.Service.Listen = &url.URL{Host: os.Args[1], User: url.UserPassword("volgrow", strings.TrimSpace(string(password)))}
	model.Service.ServeMux = http.NewServeMux()
	model.Service.ServeMux.HandleFunc("/stage/", stage)
	model.Service.NewServer()
	select {}
}
