#pragma once

#include <functional>
#include <memory>

namespace symfuse {

/// Has the kernel hold back anyone who would write to a file, which is open for reading. When someone comes, or this
/// process forks, `let_go` is called once, on any thread, and then the writer may go on. It must not throw.
///
/// The lease lasts as long as the result. That is null if the file belongs to another user, is open for writing, or
/// lies on a file system whose writers this kernel may not see.
std::shared_ptr<void> lease_file(int descriptor, std::function<void()> let_go);

}  // namespace symfuse
