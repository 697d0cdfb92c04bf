package realis

import "github.com/kiruna-sdk/kiruna/gen-go/apache/aurora"

// Container is a builder of a task's container.
type Container interface {
	Build() *aurora.Container
}

// DockerContainer builds a container for the Docker containerizer.
type DockerContainer struct {
	docker aurora.DockerContainer
}

// NewDockerContainer returns a builder with no image and no parameters.
func NewDockerContainer() *DockerContainer { return new(DockerContainer) }

// Build returns the container. Later changes to the builder show in it.
func (c *DockerContainer) Build() *aurora.Container { return &aurora.Container{Docker: &c.docker} }

// Image sets the full reference of the image, tag included.
func (c *DockerContainer) Image(image string) *DockerContainer {
	c.docker.Image = image
	return c
}

// AddParameter appends an option of docker run.
func (c *DockerContainer) AddParameter(name, value string) *DockerContainer {
	c.docker.Parameters = append(c.docker.Parameters, &aurora.DockerParameter{Name: name, Value: value})
	return c
}

// MesosContainer builds a container for the Mesos containerizer, which is the default one.
type MesosContainer struct {
	mesos aurora.MesosContainer
}

// NewMesosContainer returns a builder with no image and no volumes.
func NewMesosContainer() *MesosContainer { return new(MesosContainer) }

// Build returns the container. Later changes to the builder show in it.
func (c *MesosContainer) Build() *aurora.Container { return &aurora.Container{Mesos: &c.mesos} }

// DockerImage replaces the image with a Docker image.
func (c *MesosContainer) DockerImage(name, tag string) *MesosContainer {
	c.mesos.Image = &aurora.Image{Docker: &aurora.DockerImage{Name: name, Tag: tag}}
	return c
}

// AppcImage replaces the image with an Appc image.
func (c *MesosContainer) AppcImage(name, imageID string) *MesosContainer {
	c.mesos.Image = &aurora.Image{Appc: &aurora.AppcImage{Name: name, ImageId: imageID}}
	return c
}

// AddVolume mounts a path of the host in the container.
func (c *MesosContainer) AddVolume(hostPath, containerPath string, mode aurora.Mode) *MesosContainer {
	c.mesos.Volumes = append(c.mesos.Volumes, &aurora.Volume{HostPath: hostPath, ContainerPath: containerPath, Mode: mode})
	return c
}
