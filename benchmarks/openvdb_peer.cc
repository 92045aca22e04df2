// Times OpenVDB's tools on all cores. `openvdb_peer FOLDER VOXEL` reads the inputs that test_volume_tools.py left there,
// and prints a line for each tool: its name, its best time in seconds, and its answer.
#include <openvdb/openvdb.h>
#include <openvdb/tools/Composite.h>
#include <openvdb/tools/GridTransformer.h>
#include <openvdb/tools/LevelSetFilter.h>
#include <openvdb/tools/LevelSetMeasure.h>
#include <openvdb/tools/LevelSetSphere.h>
#include <openvdb/tools/MeshToVolume.h>
#include <openvdb/tools/ParticlesToLevelSet.h>
#include <openvdb/tools/RayIntersector.h>
#include <openvdb/tools/VolumeToMesh.h>
#include <tbb/parallel_for.h>

#include <chrono>
#include <filesystem>
#include <fstream>

namespace vdb = openvdb;
namespace tools = openvdb::tools;
using Grid = vdb::FloatGrid;

template <class Row>
std::vector<Row> rows_of(const std::string& path) {
  std::vector<Row> rows(std::filesystem::file_size(path) / sizeof(Row));
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(rows.data()), rows.size() * sizeof(Row));
  return rows;
}

double answer(const Grid::Ptr& grid) { return tools::levelSetVolume(*grid); }
double answer(double number) { return number; }

template <class Work>
auto measure(const char* name, Work work) {
  decltype(work()) result{};
  double best = 1e9;
  for (int turn = 0; turn < 3; turn++) {
    result = {};
    auto start = std::chrono::steady_clock::now();
    result = work();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  printf("%s %.9g %.9g\n", name, best, answer(result));
  return result;
}

struct Particles {
  using PosType = vdb::Vec3R;
  std::vector<PosType> places;
  size_t size() const { return places.size(); }
  void getPos(size_t n, PosType& place) const { place = places[n]; }
};

int main(int, char** arguments) {
  vdb::initialize();
  const std::string folder = std::string(arguments[1]) + "/", file = folder + "theirs.vdb";
  const double voxel = atof(arguments[2]);
  const auto vertices = rows_of<vdb::Vec3s>(folder + "vertices");
  const auto triangles = rows_of<vdb::Vec3I>(folder + "triangles");
  const auto origins = rows_of<vdb::Vec3R>(folder + "origins");
  const Particles particles{rows_of<vdb::Vec3R>(folder + "particles")};
  const auto ball = tools::createLevelSetSphere<Grid>(0.4f, vdb::Vec3f(0.3f, 0.2f, 0.1f), voxel, 3.0f);
  const auto transform = vdb::math::Transform::createLinearTransform(voxel);

  Grid::Ptr grid = measure("from_mesh", [&] { return tools::meshToLevelSet<Grid>(*transform, vertices, triangles); });
  grid->setName("surface");
  measure("from_particles", [&] {
    auto result = vdb::createLevelSet<Grid>(1 / 256.0, 3.0);
    tools::particlesToSdf(particles, *result, 2 / 256.0);
    return result;
  });
  measure("smooth", [&] {
    auto result = grid->deepCopy();
    tools::LevelSetFilter<Grid>(*result).mean(1);
    return result;
  });
  measure("offset", [&] {
    auto result = grid->deepCopy();
    tools::LevelSetFilter<Grid>(*result).offset(-2 * voxel);
    return result;
  });
  measure("resample", [&] {
    auto result = vdb::createLevelSet<Grid>(2 * voxel, 3.0);
    tools::resampleToMatch<tools::BoxSampler>(*grid, *result);
    return result;
  });
  measure("cast", [&] {
    std::vector<char> hits(origins.size());
    const tools::LevelSetRayIntersector<Grid> shared(*grid);
    tbb::parallel_for(tbb::blocked_range<size_t>(0, origins.size(), 4096), [&](const auto& range) {
      auto own = shared;
      vdb::Vec3R place;
      for (size_t n = range.begin(); n < range.end(); n++)
        hits[n] = own.intersectsWS(vdb::math::Ray<double>(origins[n], vdb::Vec3R(1, 0, 0)), place);
    });
    return double(std::count(hits.begin(), hits.end(), 1));
  });
  measure("to_mesh", [&] {
    std::vector<vdb::Vec3s> points;
    std::vector<vdb::Vec4I> quads;
    tools::volumeToMesh(*grid, points, quads);
    return 2.0 * quads.size();
  });
  measure("union", [&] { return tools::csgUnionCopy(*grid, *ball); });
  measure("intersection", [&] { return tools::csgIntersectionCopy(*grid, *ball); });
  measure("difference", [&] { return tools::csgDifferenceCopy(*grid, *ball); });
  measure("write", [&] {
    vdb::io::File(file).write({grid});
    return 0.0;
  });
  measure("read", [&] {
    vdb::io::File source(file);
    source.open(false);
    return vdb::gridPtrCast<Grid>(source.readGrid("surface"));
  });
}
